#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "cache/block_cache.h"

namespace patchfeed {

// The threads that wait for stores. Each mount has its own, so one that hangs holds up no other. They start when
// there is work for them, in memory borrowed from the budget, and end when idle. Thread-safe.
class IoThreads {
 public:
  IoThreads(Budget& budget, BlockCache& blocks);
  // Waits for all tasks.
  ~IoThreads();

  // The lowest `order` runs first. `task` must not throw.
  void post(uint64_t mount, int64_t order, std::function<void()> task);

 private:
  struct Lane {
    std::multimap<int64_t, std::function<void()>> tasks;
    // Of the threads that sleep. The last is woken first, so that a surplus ends and gives its memory back.
    std::vector<std::condition_variable*> sleepers;
    int64_t threads = 0;
    bool is_waking = false;  // a thread is on its way to the tasks
  };

  void wake_or_start(uint64_t mount, Lane& lane);
  void run(uint64_t mount, Lane& lane);

  BlockCache& blocks_;
  const int64_t most_in_lane_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::map<uint64_t, Lane> lanes_;  // each has a thread
  bool stopping_ = false;
};

}  // namespace patchfeed
