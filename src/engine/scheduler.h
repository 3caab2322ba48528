#pragma once

#include <future>
#include <memory>

#include "base/tally.h"
#include "engine/workers.h"
#include "recipe/job.h"

namespace patchfeed {

// Where the workers' time went.
struct Effort {
  Tally tally;
  double disk_seconds = 0;  // idle, since a batch that was asked for awaited its store
  double transform_seconds = 0;
  double copy_seconds = 0;
};

// Takes one stream's batches through draw, plan, fetch and compute, and starts on those that will probably be asked for
// next. A worker takes one step of the stream and then goes back to TBB, so streams get workers in turn. Thread-safe.
// Its arguments must outlive it.
class Scheduler {
 public:
  Scheduler(const Job& job, Storage& storage, Workers& workers, std::shared_ptr<ScratchPool> scratch);
  // Cancels. It waits for steps that are running, and for no fetch.
  ~Scheduler();

  struct Started {
    BatchLayout layout;
    int64_t rows = 0;
    // Holds the failure of the first row that had one. The slot must outlive its end.
    std::future<void> filled;
  };
  Started start(const Position& position, std::byte* slot);
  // Makes all batches end soon, with kUnavailable.
  void cancel();

  // Since the last call.
  Effort take_effort();

 private:
  class State;
  std::shared_ptr<State> state_;  // fetches and queued tasks may hold it longer
};

}  // namespace patchfeed
