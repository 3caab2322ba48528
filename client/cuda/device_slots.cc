#include "device_slots.h"

#include <unistd.h>

#include <algorithm>
#include <string>

#include "patchfeed/error.h"

namespace patchfeed {
namespace {

using cuda::driver;

void check_allocation(cuda::Result result, int64_t bytes, const std::string& what, const char* remedy) {
  if (result != cuda::kOutOfMemory) return cuda::check(result, "an allocation");
  size_t free = 0;
  size_t total = 0;
  driver().memory_info.or_throw(&free, &total);
  throw Error(ErrorCode::kResources, "device: " + what + " needs " + std::to_string(bytes) + " bytes, but " +
                                         std::to_string(free) + " of the GPU's " + std::to_string(total) +
                                         " are free; " + remedy);
}

}  // namespace

DeviceSlots::DeviceSlots(int device, int64_t slot_bytes, int slots)
    : context_(device), slot_bytes_(slot_bytes), ring_slots_(slots), owner_(getpid()) {
  const cuda::ContextScope scope(context_);
  cuda::Stream freeing = cuda::new_stream();
  check_allocation(driver().allocate(&ring_, slot_bytes * slots), slot_bytes * slots,
                   "a ring of " + std::to_string(slots) + " batches", "lower batch or prefetch");
  freeing_ = std::move(freeing);
  for (int i = 0; i < slots; ++i) free_.push_back({ring_ + i * slot_bytes, Origin::kRing, {}});
}

DeviceSlots::~DeviceSlots() {
  const cuda::ContextScope scope(context_);
  for (const Slot& slot : free_) {
    for (const cuda::Event& fence : slot.fences) driver().event_synchronize(fence.get());
    if (slot.origin != Origin::kRing) driver().free(slot.address);
  }
  free_.clear();
  // Releasing the context may destroy it, so nothing may be left under way.
  driver().stream_synchronize(freeing_.get());
  freeing_.reset();
  driver().free(ring_);
}

bool DeviceSlots::in_forked_child() const { return getpid() != owner_; }

DeviceSlots::Slot DeviceSlots::take(CUstream_st* stream) {
  std::unique_lock lock(mutex_);
  if (free_.empty()) {
    lock.unlock();
    return allocate_extra(stream);
  }
  // The slot that has been free longest is the likeliest to have passed its fences.
  Slot slot = std::move(free_.front());
  free_.pop_front();
  return slot;
}

DeviceSlots::Slot DeviceSlots::allocate_extra(CUstream_st* stream) const {
  Slot slot{.origin = Origin::kStreamOrdered};
  cuda::Result result = driver().allocate_async(&slot.address, slot_bytes_, stream);
  // Some virtual GPUs have no memory pools.
  if (result == cuda::kNotSupported) {
    slot.origin = Origin::kPlain;
    result = driver().allocate(&slot.address, slot_bytes_);
  }
  check_allocation(result, slot_bytes_, "another batch beside those that you hold", "hold fewer batches");
  slot.fences.push_back(cuda::record_event(stream));
  return slot;
}

void DeviceSlots::give_back(Slot slot) noexcept {
  const std::lock_guard lock(mutex_);
  free_.push_back(std::move(slot));
  // A ring's worth stays free, so a trainer that always holds its last N batches soon allocates no more. A plain
  // allocation stays to the end, since freeing one would synchronise the device.
  if (free_.size() <= ring_slots_) return;
  const auto extra = std::ranges::find(free_, Origin::kStreamOrdered, &Slot::origin);
  if (extra == free_.end()) return;
  const auto wait_for = [&](const cuda::Event& fence) {
    return driver().stream_wait(freeing_.get(), fence.get(), 0) == cuda::kSuccess;
  };
  if (std::ranges::all_of(extra->fences, wait_for) &&
      driver().free_async(extra->address, freeing_.get()) == cuda::kSuccess) {
    free_.erase(extra);
  }
}

}  // namespace patchfeed
