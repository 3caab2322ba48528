#pragma once

#include <cstdint>
#include <string>

#include "base/budget.h"
#include "base/text.h"

// How the daemon divides its budget.
namespace patchfeed {

// The workers: as many as `wanted`, or with 0 as there are CPUs, within an eighth of `memory`.
int worker_count(int64_t memory, int wanted);

// Sets aside what the daemon itself takes, given its resident set at start.
Budget::Share reserve_base(Budget& budget, int64_t resident, int threads);
int64_t base_bytes(int64_t resident, int threads);

// A stream's threads, its plans, its messages and gRPC's state.
Budget::Share reserve_stream_overhead(Budget& budget);

struct SlotRequest {
  int prefetch = 0;   // batches in flight; 0 for as many as are useful and leave other streams some room
  int held = 0;       // further slots, for batches that the trainer holds
  int max_slots = 0;  // with no `prefetch`; 0 for no bound
};

struct SlotPlan {
  int64_t slot_bytes = 0;
  int count = 0;
  int prefetch = 0;

  // kMaxCount if it overflows.
  [[nodiscard]] int64_t bytes() const;
};

// It takes `busy_batches` in flight to give the stream's share of the workers something to do, and `neighbours` such
// streams are expected. Throws kUsage for a `prefetch` out of range.
SlotPlan plan_slots(int64_t batch_bytes, const SlotRequest& request, const Budget& budget, int64_t busy_batches,
                    int64_t neighbours);

}  // namespace patchfeed
