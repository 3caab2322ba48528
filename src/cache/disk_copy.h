#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "cache/build_queue.h"
#include "cache/disk_cache.h"

namespace patchfeed {

// An entry of the disk cache that is built when it is needed, and may be evicted whenever nobody holds its file. Where
// the quota has no room even then, it lies in a temporary file until another needs the space. Thread-safe.
class DiskCopy : public std::enable_shared_from_this<DiskCopy> {
 public:
  // What its file throws if somebody else removed the entry while the file was closed. Call forget(), and ask again.
  struct Removed : Error {
    using Error::Error;
  };

  // See DiskCache::copy().
  DiskCopy(DiskCache& cache, Budget& budget, DiskCache::Recipe recipe);
  ~DiskCopy();

  // With no file unless it is on disk. It never waits for a build.
  Extent find();
  // Builds it if need be. Throws what the recipe does, or kResources if no disk has room.
  Extent require(Heartbeat heartbeat);
  void forget(const File& file);
  [[nodiscard]] bool is_temporary() const;
  [[nodiscard]] const DiskCache::Recipe& recipe() const { return recipe_; }

  // Counts this copy among those that are held for batches to come, while the result lives. Null if they would take
  // over half of the quota, and so push out what is needed sooner.
  std::shared_ptr<const void> admit_ahead();
  // A thread that scans an array holds its file only during each read. This keeps the copy between those reads, until
  // the thread has turned to two others or has left it for some seconds.
  void keep_for_this_thread() const;

 private:
  friend class DiskCopies;

  Extent build(Heartbeat heartbeat);
  void note_in_use();
  Extent adopt_entry();
  Extent install(Extent extent, bool temporary);
  // The milliseconds since its last use. Nothing while it is needed.
  [[nodiscard]] std::optional<int64_t> idle() const;
  [[nodiscard]] bool is_needed() const;
  // False while it is needed.
  bool close();

  DiskCache& cache_;
  Budget& budget_;
  const DiskCache::Recipe recipe_;
  const std::shared_ptr<const void> threads_ = std::make_shared<char>();  // each that keeps the copy holds this

  mutable std::mutex mutex_;
  std::condition_variable built_;
  Extent extent_;
  bool temporary_ = false;
  bool building_ = false;
  int waiting_ = 0;  // threads in require()
  int64_t last_used_ = 0;
  int64_t next_touch_ = 0;
  std::weak_ptr<const void> ahead_;
};

// What the copies of one cache share. Thread-safe.
class DiskCopies {
 public:
  std::shared_ptr<DiskCopy> share(DiskCache& cache, Budget& budget, DiskCache::Recipe recipe);
  // Of all copies, on disk or not.
  [[nodiscard]] double bytes() const;

 private:
  friend class DiskCopy;
  using Table = std::unordered_map<uint64_t, std::weak_ptr<DiskCopy>>;

  // Closes temporary copies that are not needed, the least recently used first, until `enough`. Returns how many.
  int64_t close_temporaries(FunctionRef<bool()> enough);

  BuildQueue queue_;
  std::atomic<int64_t> bytes_ahead_ = 0;
  mutable std::mutex mutex_;
  Table all_;
  Table temporaries_;
  double bytes_ = 0;  // a sum that no integer is sure to hold
};

}  // namespace patchfeed
