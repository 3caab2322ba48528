#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "base/parallel.h"

namespace patchfeed {

// A thread that runs tasks in order, for one caller at a time. It starts with the first task.
class Background {
 public:
  Background() = default;
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  // Runs the tasks that are left.
  ~Background();

  // Returns the task's number, which counts from 1.
  int64_t push(std::function<void()> task);
  [[nodiscard]] bool has_run(int64_t number);
  // These call `heartbeat` while they wait.
  void wait_for(int64_t number, Heartbeat heartbeat);
  void wait_for_all(Heartbeat heartbeat) { wait_for(pushed_, heartbeat); }
  // Fails the steps of the tasks that are left at their next heartbeat, and waits for that.
  void cancel();

  // For tasks, which must not throw: runs one step, and keeps what that throws unless an earlier failure is kept.
  void attempt(FunctionRef<void(Heartbeat)> step) noexcept;
  // Hands that failure over once. Null if there is none.
  std::exception_ptr take_failure();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  int64_t pushed_ = 0;
  int64_t run_ = 0;
  bool is_closing_ = false;
  std::atomic<bool> is_cancelled_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace patchfeed
