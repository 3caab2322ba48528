#include "server/slots.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "wire/ring.h"

namespace patchfeed {

Slots::Slots(const SlotPlan& plan, std::shared_ptr<const Budget::Share> share, bool shared)
    : plan_(plan), share_(std::move(share)), taken_(count()) {
  // Resident from the start, so that memory is flat and a container charges it to the daemon.
  if (shared) {
    ring_ = create_ring(plan_.bytes());
    memory_ = map_ring(ring_, plan_.bytes());
  } else {
    memory_ = Mapping::anonymous(plan_.bytes());
    std::memset(memory_.data(), 0, plan_.bytes());
  }
}

Slots::Taken Slots::lend(int slot) {
  taken_[slot] = true;
  return {memory_.data() + slot * slot_bytes(), [self = shared_from_this(), slot](std::byte*) {
            const std::lock_guard lock(self->mutex_);
            self->taken_[slot] = false;
            self->freed_.notify_all();
          }};
}

Slots::Taken Slots::take(int slot) {
  const std::lock_guard lock(mutex_);
  if (slot < 0 || slot >= count() || taken_[slot]) {
    fail(ErrorCode::kUsage, "fetch.slot: {} is not a free one of the ring's {}; wait for its batch first", slot,
         count());
  }
  return lend(slot);
}

Slots::Taken Slots::take_any() {
  std::unique_lock lock(mutex_);
  const auto first_free = [&] {
    return static_cast<int>(std::find(taken_.begin(), taken_.end(), false) - taken_.begin());
  };
  freed_.wait(lock, [&] { return closed_ || first_free() < count(); });
  return closed_ ? nullptr : lend(first_free());
}

void Slots::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  freed_.notify_all();
}

}  // namespace patchfeed
