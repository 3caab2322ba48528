#include "engine/workers.h"

#include <tbb/global_control.h>
#include <tbb/task_arena.h>

#include <condition_variable>

namespace patchfeed {

struct Workers::Arena {
  // No thread of ours joins the arena, so TBB must supply all of them, even on one CPU.
  explicit Arena(int threads) : limit(tbb::global_control::max_allowed_parallelism, threads + 1), arena(threads, 0) {}

  tbb::global_control limit;
  tbb::task_arena arena;
  std::mutex mutex;
  std::condition_variable idle;
  std::atomic<int64_t> tasks = 0;  // changed under the mutex
};

Workers::Workers(Storage& storage, int threads)
    : storage_(storage), threads_(threads), arena_(std::make_unique<Arena>(threads)) {}

Workers::~Workers() {
  std::unique_lock lock(arena_->mutex);
  arena_->idle.wait(lock, [&] { return arena_->tasks == 0; });
}

int64_t Workers::idle() const { return std::max<int64_t>(0, threads_ - arena_->tasks); }

void Workers::enqueue(std::function<void()> task) {
  auto* held = new std::function<void()>(std::move(task));
  {
    const std::lock_guard lock(arena_->mutex);
    ++arena_->tasks;
  }
  arena_->arena.enqueue([&arena = *arena_, held] {
    // ThreadSanitizer cannot see into TBB, so the mutex shows it that the task was made before it runs.
    std::unique_lock lock(arena.mutex);
    lock.unlock();
    (*held)();
    delete held;
    lock.lock();
    if (--arena.tasks == 0) arena.idle.notify_all();
  });
}

std::shared_ptr<ScratchPool> Workers::scratch(int64_t bytes) {
  const std::lock_guard lock(pools_mutex_);
  std::erase_if(pools_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<ScratchPool> pool = pools_[bytes].lock();
  if (!pool) pools_[bytes] = pool = std::make_shared<ScratchPool>(storage_, bytes, bytes > 0 ? pool_count_ : nullptr);
  return pool;
}

}  // namespace patchfeed
