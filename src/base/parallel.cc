#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace patchfeed {

void run_in_parallel(int64_t count, int threads, FunctionRef<void(int64_t)> work) {
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  int64_t failed_item = count;
  std::exception_ptr failure;
  const auto take_items = [&] {
    for (int64_t item = next++; item < count; item = next++) {
      try {
        work(item);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        if (item < failed_item) {
          failed_item = item;
          failure = std::current_exception();
        }
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (int64_t i = 1; i < std::min<int64_t>(threads, count); ++i) helpers.emplace_back(take_items);
    take_items();
  }
  if (failure) std::rethrow_exception(failure);
}

void run_reported(std::string_view task, int64_t count, int threads, Reporter& reporter,
                  FunctionRef<void(int64_t, Heartbeat)> work) {
  std::atomic<int64_t> done = 0;
  run_in_parallel(count, threads, [&](int64_t item) {
    work(item, [&] { reporter.progress(task, done, count); });
    reporter.progress(task, ++done, count);
  });
}

}  // namespace patchfeed
