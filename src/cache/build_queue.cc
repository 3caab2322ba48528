#include "cache/build_queue.h"

#include <algorithm>
#include <memory>

#include "base/system.h"

namespace patchfeed {

void BuildQueue::run(uint64_t remote_mount, Budget& budget, int64_t memory, Heartbeat heartbeat,
                     FunctionRef<void()> build) {
  static const int64_t cpus = usable_cpus();
  // Builds from a remote store mostly wait.
  const int64_t useful = std::max<int64_t>(cpus, remote_mount == 0 ? 4 : 16);
  const int64_t most = std::clamp<int64_t>(budget.total() / 16 / std::max<int64_t>(1, memory), 1, useful);

  std::unique_lock lock(mutex_);
  Lane& lane = lanes_[remote_mount];
  const auto place = lane.waiting.emplace(lane.waiting.end());
  bool started = false;
  const auto wake_next = [&] {
    if (!lane.waiting.empty()) lane.waiting.front().notify_one();
  };
  const auto leave = [&](BuildQueue* /*self*/) {
    if (!lock) lock.lock();
    if (started) --lane.running;
    if (!started) lane.waiting.erase(place);
    wake_next();
  };
  const std::unique_ptr<BuildQueue, decltype(leave)> leaving(this, leave);

  std::optional<Budget::Share> share;
  const auto is_turn = [&] { return place == lane.waiting.begin() && lane.running < most; };
  while (true) {
    lock.unlock();
    heartbeat();
    lock.lock();
    if (!is_turn()) {
      place->wait_for(lock, std::chrono::milliseconds(100), is_turn);
      continue;
    }
    lock.unlock();
    share = budget.try_reserve(memory);
    lock.lock();
    // Streams may have reserved everything, and must go on. The daemon's own allowance covers one build.
    if (share || lane.running == 0) break;
    place->wait_for(lock, std::chrono::milliseconds(100));
  }
  started = true;
  ++lane.running;
  lane.waiting.erase(place);
  wake_next();
  lock.unlock();
  build();
}

}  // namespace patchfeed
