#pragma once

#include <memory>
#include <optional>

#include "engine/scheduler.h"
#include "engine/sizing.h"

namespace patchfeed {

// One rank's open stream: its job, its share of the budget and its scheduler. The daemon and `patchfeed plan` both open
// streams this way, so they reserve alike. `storage` and `workers` must outlive it.
class Stream {
 public:
  // Refuses what cannot fit before it unpacks or indexes anything. With no `io`, the job chooses.
  Stream(Storage& storage, Workers& workers, const JobSpec& spec, const SlotRequest& request, std::optional<IoMode> io,
         Reporter& reporter);

  [[nodiscard]] const Job& job() const { return job_; }
  [[nodiscard]] const SlotPlan& slots() const { return slots_; }
  // Whoever makes the slots' memory holds this for as long as that lives.
  [[nodiscard]] const std::shared_ptr<const Budget::Share>& slot_share() const { return slot_share_; }
  [[nodiscard]] Scheduler& scheduler() { return *scheduler_; }

 private:
  Job job_;
  SlotPlan slots_;
  std::shared_ptr<const Budget::Share> slot_share_;
  std::unique_ptr<Scheduler> scheduler_;
};

}  // namespace patchfeed
