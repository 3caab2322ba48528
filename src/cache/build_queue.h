#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>

#include "base/budget.h"
#include "base/parallel.h"

namespace patchfeed {

// Bounds how many entries of the disk cache are built at once, first come first served, and takes their memory from
// the budget. Each remote mount has a queue of its own, so one that hangs holds up no other. Thread-safe.
class BuildQueue {
 public:
  // Waits for a turn and calls `build`, which takes `memory` bytes.
  void run(uint64_t remote_mount, Budget& budget, int64_t memory, Heartbeat heartbeat, FunctionRef<void()> build);

 private:
  struct Lane {
    std::list<std::condition_variable> waiting;
    int64_t running = 0;
  };

  std::mutex mutex_;
  std::map<uint64_t, Lane> lanes_;
};

}  // namespace patchfeed
