#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>

#include "storage/block_cache.h"

namespace patchfeed {

// Maps parts of files for the length of one read. That pays only where the page cache holds them in huge pages, which
// cost one page-table entry each, so it asks the kernel to merge small ones. Thread-safe.
class HugePageMapper {
 public:
  static constexpr int64_t kPageBytes = int64_t{2} << 20;

  explicit HugePageMapper(BlockCache& blocks) : blocks_(blocks) {}

  // `offset` and `length` are multiples of kPageBytes. Null unless the range is cached, mostly in huge pages, and fits
  // the budget.
  std::shared_ptr<const Block> map(const Descriptor& file, int64_t offset, int64_t length);

 private:
  using Clock = std::chrono::steady_clock;

  std::shared_ptr<const Block> try_to_map(const Descriptor& file, int64_t offset, int64_t length);
  // One thread at a time, for half of its time at most.
  bool merge_if_due(const Mapping& mapping);

  BlockCache& blocks_;
  std::atomic<Clock::time_point> paused_until_{};
  std::mutex merging_;
  Clock::time_point next_merge_;
};

}  // namespace patchfeed
