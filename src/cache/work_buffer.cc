#include "cache/work_buffer.h"

#include <bit>

#include "base/box.h"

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
  // Few distinct sizes, each at most a quarter too large.
  const auto step = std::max<int64_t>(page_size(), static_cast<int64_t>(std::bit_floor<uint64_t>(size) / 4));
  const int64_t capacity = round_up(std::max<int64_t>(size, 1), step);
  // The capacity is a multiple of the page size, so the sum tells both apart.
  block_ = blocks.decoded({this_thread(), capacity + buffers_in_use}, capacity, [](std::span<std::byte>) {});
  ++buffers_in_use;
}

WorkBuffer::~WorkBuffer() { --buffers_in_use; }

}  // namespace patchfeed
