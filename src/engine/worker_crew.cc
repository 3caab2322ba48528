#include "engine/worker_crew.h"

#include <condition_variable>

namespace patchfeed {
namespace {

// A helper may start when all is over, so it holds this, and touches nothing else unless it is still open.
struct Call {
  explicit Call(CrewWork shared) : work(shared) {}

  void take_part(std::span<std::byte> scratch) {
    try {
      Claims claims(next);
      work(claims, scratch);
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  }

  void help(ScratchPool* pool) {
    std::unique_lock lock(mutex);
    if (!open) return;
    ++helping;
    lock.unlock();
    const Tally& own = thread_tally() = {};
    const double before = thread_cpu_seconds();
    if (const ScratchPool::Lease lease = pool != nullptr ? pool->take(nullptr) : nullptr; lease || pool == nullptr) {
      const NonBlocking scope;
      take_part(lease ? *lease : std::span<std::byte>());
    }
    const double used = thread_cpu_seconds() - before;
    lock.lock();
    cpu_seconds += used;
    tally += own;
    if (--helping == 0) ended.notify_one();
  }

  CrewWork work;
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  std::condition_variable ended;
  bool open = true;
  int helping = 0;
  std::exception_ptr failure;
  double cpu_seconds = 0;
  Tally tally;
};

}  // namespace

// Among many workers one is soon free, and should then help with an early batch before it begins a later one.
int64_t WorkerCrew::idle_helpers() const {
  constexpr int kFew = 4;
  return workers_.threads() > kFew ? workers_.threads() - 1 : workers_.idle();
}

void WorkerCrew::run(int64_t helpers, bool with_scratch, CrewWork work) {
  const auto call = std::make_shared<Call>(work);
  for (int64_t left = std::min(helpers, idle_helpers()); left > 0; --left) {
    workers_.enqueue([call, pool = with_scratch ? &scratch_ : nullptr] { call->help(pool); });
  }
  call->take_part({});
  std::unique_lock lock(call->mutex);
  call->open = false;
  call->ended.wait(lock, [&] { return call->helping == 0; });
  helpers_cpu_seconds_ += call->cpu_seconds;
  thread_tally() += call->tally;
  if (call->failure) std::rethrow_exception(std::exchange(call->failure, nullptr));
}

}  // namespace patchfeed
