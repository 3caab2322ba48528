#include "client/host_ring.h"

#include <unistd.h>

#include <cstring>

#include "base/batch_layout.h"

namespace patchfeed {

HostRing::HostRing(Mapping memory, int64_t slot_bytes, std::shared_ptr<Monitor> monitor)
    : memory_(std::move(memory)), slot_bytes_(slot_bytes), monitor_(std::move(monitor)), owner_(getpid()) {
  for (int64_t end = memory_.size(); end > 0; end -= slot_bytes) free_.push_back(memory_.data() + end - slot_bytes);
}

std::shared_ptr<std::byte> HostRing::lease() {
  std::byte* slot = free_.back();
  free_.pop_back();
  return {slot, [self = shared_from_this()](std::byte* freed) {
            // In a forked child the mutex may be locked for ever.
            if (getpid() != self->owner_) return;
            const std::lock_guard lock(self->monitor_->mutex);
            self->free_.push_back(freed);
            self->monitor_->changed.notify_all();
          }};
}

std::shared_ptr<std::byte> own_copy(const std::byte* bytes, int64_t size) {
  constexpr std::align_val_t kAlignment{BatchLayout::kAlignment};
  std::shared_ptr<std::byte> copy(static_cast<std::byte*>(operator new(size, kAlignment)),
                                  [](std::byte* own) { operator delete(own, kAlignment); });
  std::memcpy(copy.get(), bytes, size);
  return copy;
}

}  // namespace patchfeed
