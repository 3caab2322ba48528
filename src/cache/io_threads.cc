#include "cache/io_threads.h"

#include <algorithm>
#include <thread>

#include "base/text.h"

namespace patchfeed {
namespace {

// The part of its stack and of the allocator that a thread touches.
constexpr int64_t kBytesForAThread = 32 * kKiB;
constexpr std::chrono::milliseconds kIdleLife(500);

}  // namespace

IoThreads::IoThreads(Budget& budget, BlockCache& blocks)
    : blocks_(blocks), most_in_lane_(std::clamp<int64_t>(budget.total() / 32 / kBytesForAThread, 4, 256)) {}

IoThreads::~IoThreads() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  for (auto& [mount, lane] : lanes_) {
    for (std::condition_variable* sleeper : lane.sleepers) sleeper->notify_one();
  }
  ended_.wait(lock, [&] { return lanes_.empty(); });
}

void IoThreads::post(uint64_t mount, int64_t order, std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  Lane& lane = lanes_[mount];
  lane.tasks.emplace(order, std::move(task));
  wake_or_start(mount, lane);
}

// Each thread that takes a task calls this for the next, so a store that answers at once gets few threads. Where many
// are waiting for the store, a task does not wait for that chain, each link of which must first get a core.
void IoThreads::wake_or_start(uint64_t mount, Lane& lane) {
  constexpr int64_t kManyBusy = 8;
  if (lane.is_waking && (lane.sleepers.empty() || lane.threads - std::ssize(lane.sleepers) < kManyBusy)) return;
  if (!lane.sleepers.empty()) {
    lane.sleepers.back()->notify_one();
    lane.sleepers.pop_back();
    lane.is_waking = true;
    return;
  }
  if (lane.threads == most_in_lane_) return;
  std::shared_ptr<Block> memory = blocks_.unlisted(kBytesForAThread, BlockCache::Evict::kAny);
  if (!memory && lane.threads > 0) return;
  try {
    std::thread([this, mount, &lane, held = std::move(memory)]() mutable {
      run(mount, lane);
      held.reset();
      const std::lock_guard lock(mutex_);
      if (--lane.threads == 0 && lane.tasks.empty()) {
        lanes_.erase(mount);
      } else if (!lane.tasks.empty()) {
        wake_or_start(mount, lane);
      }
      ended_.notify_all();
    }).detach();
  } catch (const std::system_error&) {
    // At the system's limit, the threads that there are do the work.
    if (lane.threads == 0) throw;
    return;
  }
  ++lane.threads;
  lane.is_waking = true;
}

void IoThreads::run(uint64_t mount, Lane& lane) {
  std::condition_variable woken;
  const auto is_chosen = [&] { return std::ranges::find(lane.sleepers, &woken) == lane.sleepers.end(); };
  std::unique_lock lock(mutex_);
  do {
    lane.is_waking = false;
    while (!lane.tasks.empty()) {
      std::function<void()> task = std::move(lane.tasks.extract(lane.tasks.begin()).mapped());
      if (!lane.tasks.empty() && !lane.is_waking) wake_or_start(mount, lane);
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
    }
    lane.sleepers.push_back(&woken);
    woken.wait_for(lock, kIdleLife, [&] { return stopping_ || is_chosen(); });
  } while (std::erase(lane.sleepers, &woken) == 0);
}

}  // namespace patchfeed
