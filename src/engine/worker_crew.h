#pragma once

#include "base/crew.h"
#include "base/tally.h"
#include "engine/workers.h"

namespace patchfeed {

// Lends the thread that makes it, a worker, those others that have nothing to do. Like it, they never wait for a store.
class WorkerCrew final : public Crew {
 public:
  WorkerCrew(Workers& workers, ScratchPool& scratch) : workers_(workers), scratch_(scratch) {}

  [[nodiscard]] int64_t idle_helpers() const override;
  // The helpers' tallies are added to this thread's.
  void run(int64_t helpers, bool with_scratch, CrewWork work) override;

  [[nodiscard]] double helpers_cpu_seconds() const { return helpers_cpu_seconds_; }

 private:
  Workers& workers_;
  ScratchPool& scratch_;
  double helpers_cpu_seconds_ = 0;
};

}  // namespace patchfeed
