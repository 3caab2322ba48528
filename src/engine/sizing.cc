#include "engine/sizing.h"

#include <algorithm>

#include "base/box.h"
#include "base/error.h"
#include "base/system.h"
#include "engine/workers.h"

namespace patchfeed {
namespace {

// Library code that is paged in later, and the allocator's slack.
constexpr int64_t kGrowthAllowance = 16 * kMiB;
constexpr int kMaxPrefetch = 256;
// Enough in flight to ride out jitter, and little enough to stay in the processor's cache.
constexpr int64_t kUsefulBytesInFlight = 16 * kMiB;
// What the slots leave must still suffice to unpack and index.
constexpr int64_t kBytesToPrepare = 4 * kMiB;

}  // namespace

int worker_count(int64_t memory, int wanted) {
  return static_cast<int>(
      std::clamp<int64_t>(memory / 8 / Workers::kBytesPerThread, 1, wanted > 0 ? wanted : usable_cpus()));
}

int64_t base_bytes(int64_t resident, int threads) {
  return resident + kGrowthAllowance + threads * Workers::kBytesPerThread;
}

Budget::Share reserve_base(Budget& budget, int64_t resident, int threads) {
  return budget.reserve(base_bytes(resident, threads), fmt::format("the daemon itself, with {} threads,", threads));
}

Budget::Share reserve_stream_overhead(Budget& budget) { return budget.reserve(kMiB, "another stream"); }

int64_t SlotPlan::bytes() const {
  const int64_t product = checked_product({count}, slot_bytes);
  return product < 0 ? kMaxCount : product;
}

SlotPlan plan_slots(int64_t batch_bytes, const SlotRequest& request, const Budget& budget, int64_t busy_batches,
                    int64_t neighbours) {
  if (request.prefetch < 0 || request.prefetch > kMaxPrefetch) {
    fail(ErrorCode::kUsage, "prefetch: is {}; give 1 to {}, or 0 to let the daemon choose", request.prefetch,
         kMaxPrefetch);
  }
  const int64_t slot_bytes = round_up(batch_bytes, page_size());
  const int64_t free = budget.unreserved() - kBytesToPrepare;
  const int64_t for_workers =
      std::min({busy_batches, budget.total() / 4 / neighbours / slot_bytes, int64_t{kMaxPrefetch}});
  const int64_t useful = std::max(std::clamp<int64_t>(kUsefulBytesInFlight / slot_bytes, 2, 8), for_workers);
  const int64_t polite = std::max<int64_t>(free / 2 / slot_bytes, 1 + request.held);
  auto count = static_cast<int>(std::max<int64_t>(1, std::min({useful + request.held, polite, free / slot_bytes})));
  if (request.max_slots > 0) count = std::min(count, request.max_slots);
  if (request.prefetch > 0) count = request.prefetch + request.held;
  return {slot_bytes, count, std::max(1, count - request.held)};
}

}  // namespace patchfeed
