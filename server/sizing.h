#pragma once

#include <cstdint>

#include "core/text.h"

// How the daemon divides its budget, apart from what a Job reserves for itself.
namespace patchfeed {

// The workers, where --threads does not say.
int default_worker_count(int64_t memory);
// What the daemon sets aside for itself at start, given its resident set then.
int64_t base_bytes(int64_t resident, int threads);

// A stream's threads, its messages and gRPC's state.
inline constexpr int64_t kStreamOverhead = kMiB;

struct SlotPlan {
  int64_t slot_bytes = 0;
  int count = 0;
  int prefetch = 0;

  // kMaxCount if it overflows.
  [[nodiscard]] int64_t bytes() const;
};
// The slots for `prefetch` batches in flight; with 0, for as many as are useful and leave others some of the
// `unreserved` bytes, up to `max_slots` if that is positive. A shared ring has kHeldSlots more. Throws kUsage for a
// `prefetch` out of range.
SlotPlan plan_slots(int64_t batch_bytes, int prefetch, bool shared, int64_t unreserved, int max_slots = 0);

}  // namespace patchfeed
