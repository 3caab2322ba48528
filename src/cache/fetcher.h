#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "cache/block_cache.h"
#include "cache/file_table.h"
#include "cache/read_plan.h"

namespace patchfeed {

// Brings in what read plans need, for all streams: a remote file's pages into the block cache, and a local file's
// into the kernel's. It merges ranges, reads a page once however many plans want it, and serves the earliest turn
// first. What it brought may be evicted before its use, so a reader must be ready to ask again. Thread-safe.
class Fetcher {
 public:
  Fetcher(FileTable& files, Budget& budget, BlockCache& blocks) : files_(files), budget_(budget), blocks_(blocks) {}
  // Waits for the reads that are under way.
  ~Fetcher();

  struct Result {
    int64_t bytes = 0;                               // that were not in memory
    std::vector<std::shared_ptr<const File>> files;  // the remote ones, to hold until they are read
    std::exception_ptr failure;
    bool too_large = false;  // its pages would crowd the cache, so none was read
  };
  // Never waits. `done` is called once, on any thread and perhaps at once, and must not throw. The cache keeps what
  // the plan names for `turn`, which must live until then.
  void fetch(ReadPlan plan, const BlockCache::Turn& turn, std::function<void(Result)> done);

  // A stream holds this while it fetches, and may then have allowance() bytes fetched and not yet used.
  [[nodiscard]] std::shared_ptr<const void> join() const { return streams_; }
  [[nodiscard]] int64_t allowance() const;

 private:
  struct Request;
  using Requests = std::vector<std::shared_ptr<Request>>;

  void post(uint64_t mount, int64_t order, std::function<void()> task);
  void fetch_local(std::vector<Extent> ranges, int64_t order, const std::shared_ptr<Request>& request);
  void fetch_remote(const Extent& range, int64_t order, const std::shared_ptr<Request>& request);
  void load(const std::shared_ptr<const File>& file, int64_t first, int64_t count, int64_t order);

  FileTable& files_;
  Budget& budget_;
  BlockCache& blocks_;
  const std::shared_ptr<const void> streams_ = std::make_shared<char>();
  std::mutex mutex_;
  std::condition_variable idle_;
  int64_t tasks_ = 0;
  std::unordered_map<BlockKey, Requests, BlockKey::Hash> pages_under_way_;  // with those who wait for each
};

}  // namespace patchfeed
