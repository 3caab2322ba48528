#include "server/sizing.h"

#include <algorithm>

#include "core/box.h"
#include "core/error.h"
#include "core/system.h"
#include "pipeline/workers.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

// Library code that is paged in later, and the allocator's slack.
constexpr int64_t kGrowthAllowance = 16 * kMiB;
constexpr int kMaxPrefetch = 256;
// Enough in flight to ride out jitter, and little enough to stay in the processor's cache.
constexpr int64_t kUsefulBytesInFlight = 16 * kMiB;
// What the slots leave must still suffice to unpack and index.
constexpr int64_t kBytesToPrepare = 4 * kMiB;

int64_t automatic_count(int64_t slot_bytes, int held, int64_t free) {
  const int64_t useful = std::clamp<int64_t>(kUsefulBytesInFlight / slot_bytes, 2, 8) + held;
  const int64_t polite = std::max<int64_t>(free / 2 / slot_bytes, 1 + held);
  return std::max<int64_t>(1, std::min({useful, polite, free / slot_bytes}));
}

}  // namespace

int default_worker_count(int64_t memory) {
  return static_cast<int>(std::clamp<int64_t>(memory / 4 / Workers::kBytesPerThread, 1, usable_cpus()));
}

int64_t base_bytes(int64_t resident, int threads) {
  return resident + kGrowthAllowance + threads * Workers::kBytesPerThread;
}

int64_t SlotPlan::bytes() const {
  const int64_t product = checked_product({count}, slot_bytes);
  return product < 0 ? kMaxCount : product;
}

SlotPlan plan_slots(int64_t batch_bytes, int prefetch, bool shared, int64_t unreserved, int max_slots) {
  if (prefetch < 0 || prefetch > kMaxPrefetch) {
    fail(ErrorCode::kUsage, "prefetch: is {}; give 1 to {}, or 0 to let the daemon choose", prefetch, kMaxPrefetch);
  }
  const int held = shared ? kHeldSlots : 0;
  const int64_t slot_bytes = round_up(batch_bytes, page_size());
  int count = static_cast<int>(automatic_count(slot_bytes, held, unreserved - kBytesToPrepare));
  if (max_slots > 0) count = std::min(count, max_slots);
  if (prefetch > 0) count = prefetch + held;
  return {slot_bytes, count, std::max(1, count - held)};
}

}  // namespace patchfeed
