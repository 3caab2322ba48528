#include "engine/stream.h"

#include "base/error.h"

namespace patchfeed {

Stream::Stream(Storage& storage, Workers& workers, const JobSpec& spec, const SlotRequest& request,
               std::optional<IoMode> io, Reporter& reporter)
    : job_(storage, spec, workers.threads(), reporter) {
  const int64_t scratch_bytes = job_.scratch_bytes();
  {
    // Held only while the slots are sized, since unpacking and indexing need that room first.
    const std::shared_ptr<ScratchPool> scratch = workers.scratch(scratch_bytes);
    const int64_t batch_bytes = job_.largest_layout().bytes;
    const int64_t neighbours = spec.neighbours();
    // Plain copies are cut finely enough for any number of workers. Computed rows are not, and differ in cost.
    const int64_t busy_batches = job_.composes() ? ceil_div(3 * workers.threads() / 2, spec.batch * neighbours) : 0;
    slots_ = plan_slots(batch_bytes, request, storage.budget, busy_batches, neighbours);
    slot_share_ = std::make_shared<const Budget::Share>(storage.budget.reserve(
        slots_.bytes(),
        fmt::format("batch: staging {} of {}",
                    slots_.count == 1 ? "one batch" : fmt::format("{} batches", slots_.count), bytes_text(batch_bytes)),
        fmt::format("lower {}batch or the fields' size, or raise --memory", request.prefetch > 0 ? "prefetch, " : "")));
  }
  job_.prepare(io, reporter);
  scheduler_ = std::make_unique<Scheduler>(job_, storage, workers, workers.scratch(scratch_bytes));
}

}  // namespace patchfeed
