#pragma once

#include <memory>
#include <span>

#include "cache/block_cache.h"

namespace patchfeed {

// Uninitialised memory for the length of one read. It is a block of the cache, so its pages are reused from read to
// read, yet count against the budget and go when they are no longer wanted. One thread only, and only on the stack.
class WorkBuffer {
 public:
  WorkBuffer(BlockCache& blocks, int64_t size);
  WorkBuffer(const WorkBuffer&) = delete;
  WorkBuffer& operator=(const WorkBuffer&) = delete;
  ~WorkBuffer();

  [[nodiscard]] std::span<std::byte> bytes() const { return block_->memory.bytes().first(size_); }

 private:
  std::shared_ptr<const Block> block_;
  int64_t size_;
};

}  // namespace patchfeed
