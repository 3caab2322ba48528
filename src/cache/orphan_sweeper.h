#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "cache/cache_folder.h"
#include "cache/file_table.h"

namespace patchfeed {

// Removes the cache's copies of files that have been deleted or rewritten, on an I/O thread. Thread-safe.
class OrphanSweeper {
 public:
  OrphanSweeper(FileTable& files, CacheFolder& folder) : files_(files), folder_(folder) {}
  // Gives a sweep that is under way one more second.
  ~OrphanSweeper();

  // See DiskCache::remove_orphans().
  void start(uint64_t remote_mount);

 private:
  void sweep(uint64_t remote_mount);
  [[nodiscard]] bool is_orphan(const CacheFolder::Item& item, uint64_t remote_mount) const;

  FileTable& files_;
  CacheFolder& folder_;
  std::atomic<int64_t> deadline_ = INT64_MAX;
  std::mutex mutex_;
  std::condition_variable ended_;
  bool running_ = false;
  int64_t next_sweep_ = 0;
};

}  // namespace patchfeed
