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
  for (auto& [mount, lane] : lanes_) lane.posted.notify_all();
  ended_.wait(lock, [&] { return lanes_.empty(); });
}

void IoThreads::post(uint64_t mount, int64_t order, std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  Lane& lane = lanes_[mount];
  lane.tasks.emplace(order, std::move(task));
  wake_or_start(mount, lane);
}

// Each thread that takes a task calls this for the next, so a store that answers at once gets few threads.
void IoThreads::wake_or_start(uint64_t mount, Lane& lane) {
  if (lane.idle > 0) return lane.posted.notify_one();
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
  ++lane.idle;
}

void IoThreads::run(uint64_t mount, Lane& lane) {
  std::unique_lock lock(mutex_);
  while (lane.posted.wait_for(lock, kIdleLife, [&] { return stopping_ || !lane.tasks.empty(); }) &&
         !lane.tasks.empty()) {
    std::function<void()> task = std::move(lane.tasks.extract(lane.tasks.begin()).mapped());
    --lane.idle;
    if (!lane.tasks.empty()) wake_or_start(mount, lane);
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
    ++lane.idle;
  }
  --lane.idle;
}

}  // namespace patchfeed
