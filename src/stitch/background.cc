#include "stitch/background.h"

#include <chrono>
#include <utility>

#include "base/error.h"

namespace patchfeed {

Background::~Background() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

int64_t Background::push(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread([this] { work(); });
  tasks_.push_back(std::move(task));
  changed_.notify_all();
  return ++pushed_;
}

void Background::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !tasks_.empty() || is_closing_; });
    if (tasks_.empty()) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    lock.lock();
    ++run_;
    changed_.notify_all();
  }
}

bool Background::has_run(int64_t number) {
  const std::lock_guard lock(mutex_);
  return run_ >= number;
}

void Background::wait_for(int64_t number, Heartbeat heartbeat) {
  constexpr std::chrono::milliseconds kBetweenHeartbeats(20);
  while (true) {
    if (std::unique_lock lock(mutex_); changed_.wait_for(lock, kBetweenHeartbeats, [&] { return run_ >= number; }))
      return;
    heartbeat();
  }
}

void Background::cancel() {
  is_cancelled_ = true;
  wait_for_all([] {});
  is_cancelled_ = false;
}

void Background::attempt(FunctionRef<void(Heartbeat)> step) noexcept {
  const auto heartbeat = [&] {
    if (is_cancelled_) fail(ErrorCode::kUsage, "stitching was interrupted; make a new Stitcher");
  };
  try {
    heartbeat();
    step(heartbeat);
  } catch (...) {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = std::current_exception();
  }
}

std::exception_ptr Background::take_failure() {
  const std::lock_guard lock(mutex_);
  return std::exchange(failure_, nullptr);
}

}  // namespace patchfeed
