#include "cache/work_buffer.h"

namespace patchfeed {
namespace {

thread_local int64_t buffers_in_use = 0;

const Digest& this_thread() {
  static std::atomic<int64_t> threads = 0;
  thread_local const Digest identity = Digest().add("work buffer").add(++threads);
  return identity;
}

}  // namespace

WorkBuffer::WorkBuffer(BlockCache& blocks, int64_t size) : size_(size) {
  const int64_t capacity = BlockCache::usual_size(size);
  // The capacity is a multiple of the page size, so the sum tells both apart.
  block_ = blocks.decoded({this_thread(), capacity + buffers_in_use}, capacity, [](std::span<std::byte>) {});
  ++buffers_in_use;
}

WorkBuffer::~WorkBuffer() { --buffers_in_use; }

}  // namespace patchfeed
