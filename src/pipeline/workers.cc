#include "pipeline/workers.h"

#include <tbb/global_control.h>
#include <tbb/task_arena.h>

#include <condition_variable>
#include <deque>
#include <mutex>

namespace patchfeed {
namespace {

struct Work {
  std::function<void(int64_t)> run;
  int64_t units = 0;
  int64_t started = 0;
  int64_t finished = 0;
  int64_t failed_unit = 0;
  std::exception_ptr failure;
  std::promise<void> done;
};

}  // namespace

// TBB's own queue is not first-in first-out, and a trainer waits for its oldest batch. So tasks only lend their
// threads, and take units from this queue.
struct Workers::State {
  // No thread of ours joins the arena, so TBB must supply all of them, even on one CPU.
  explicit State(int threads) : limit(tbb::global_control::max_allowed_parallelism, threads + 1), arena(threads, 0) {}

  void drain() {
    std::unique_lock lock(mutex);
    while (!queue.empty()) {
      const std::shared_ptr<Work> work = queue.front();
      const int64_t unit = work->started++;
      if (work->started == work->units) queue.pop_front();
      lock.unlock();
      std::exception_ptr failure;
      try {
        work->run(unit);
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      if (failure && (!work->failure || unit < work->failed_unit)) {
        work->failure = std::move(failure);
        work->failed_unit = unit;
      }
      if (++work->finished < work->units) continue;
      lock.unlock();
      work->failure ? work->done.set_exception(std::move(work->failure)) : work->done.set_value();
      lock.lock();
    }
    if (--draining == 0) idle.notify_all();
  }

  tbb::global_control limit;
  tbb::task_arena arena;
  std::mutex mutex;
  std::condition_variable idle;
  std::deque<std::shared_ptr<Work>> queue;
  int64_t draining = 0;
};

Workers::Workers(int threads) : threads_(threads), state_(std::make_unique<State>(threads)) {}

Workers::~Workers() {
  std::unique_lock lock(state_->mutex);
  state_->idle.wait(lock, [&] { return state_->draining == 0; });
}

std::future<void> Workers::submit(int64_t units, std::function<void(int64_t)> run) {
  auto work = std::make_shared<Work>();
  work->run = std::move(run);
  work->units = units;
  std::future<void> done = work->done.get_future();
  int64_t new_tasks = 0;
  {
    const std::lock_guard lock(state_->mutex);
    state_->queue.push_back(std::move(work));
    new_tasks = std::min(units, threads_ - state_->draining);
    state_->draining += new_tasks;
  }
  for (int64_t i = 0; i < new_tasks; ++i) state_->arena.enqueue([state = state_.get()] { state->drain(); });
  return done;
}

}  // namespace patchfeed
