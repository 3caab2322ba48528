#include "server/slots.h"

#include <cstring>

#include "core/box.h"
#include "core/error.h"
#include "core/text.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

constexpr int kMaxPrefetch = 256;
// A loop holds its last batch while it receives the next.
constexpr int kHeldSlots = 2;
// Enough in flight to ride out jitter, and little enough to stay in the processor's cache.
constexpr int64_t kUsefulBytesInFlight = 16 * kMiB;

int64_t automatic_count(int64_t slot_bytes, int held, int64_t free) {
  const int64_t useful = std::clamp<int64_t>(kUsefulBytesInFlight / slot_bytes, 2, 8) + held;
  const int64_t polite = std::max<int64_t>(free / 2 / slot_bytes, 1 + held);
  return std::max<int64_t>(1, std::min({useful, polite, free / slot_bytes}));
}

}  // namespace

Slots::Slots(Budget& budget, int64_t batch_bytes, int prefetch, bool shared)
    : slot_bytes_(round_up(batch_bytes, page_size())) {
  if (prefetch < 0 || prefetch > kMaxPrefetch) {
    fail(ErrorCode::kUsage, "prefetch: is {}; give 1 to {}, or 0 to let the daemon choose", prefetch, kMaxPrefetch);
  }
  const int held = shared ? kHeldSlots : 0;
  // What is not taken here must still suffice to unpack and index.
  const int64_t count =
      prefetch > 0 ? prefetch + held : automatic_count(slot_bytes_, held, budget.unreserved() - 4 * kMiB);
  const int64_t bytes = checked_product({count}, slot_bytes_);
  share_ = budget.reserve(
      bytes < 0 ? kMaxCount : bytes,
      fmt::format("batch: staging {} of {}", count == 1 ? "one batch" : fmt::format("{} batches", count),
                  bytes_text(batch_bytes)),
      fmt::format("lower {}batch or the fields' size, or raise --memory", prefetch > 0 ? "prefetch, " : ""));
  prefetch_ = static_cast<int>(std::max<int64_t>(1, count - held));
  taken_.resize(count);
  // Resident from the start, so that memory is flat and a container charges it to the daemon.
  if (shared) {
    ring_ = create_ring(bytes);
    memory_ = map_ring(ring_, bytes);
  } else {
    memory_ = Mapping::anonymous(bytes);
    std::memset(memory_.data(), 0, bytes);
  }
}

Slots::Taken Slots::lend(int slot) {
  taken_[slot] = true;
  return {memory_.data() + slot * slot_bytes_, [self = shared_from_this(), slot](std::byte*) {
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
