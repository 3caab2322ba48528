#pragma once

#include <list>
#include <mutex>
#include <string>
#include <vector>

#include "base/function_ref.h"

namespace patchfeed {

// Knows which calls to a store are under way, so that one that is stuck can be named. Thread-safe.
class Watchdog {
 public:
  static constexpr double kStuckSeconds = 5;

  // Runs `call`, which concerns `path`.
  void watch(const std::string& path, FunctionRef<void()> call);

  struct Stuck {
    std::string path;
    double seconds = 0;
  };
  // The few files whose calls have taken longest, if that is over `seconds`. The oldest comes first.
  [[nodiscard]] std::vector<Stuck> stuck(double seconds = kStuckSeconds) const;

 private:
  struct Call {
    const std::string* path;
    double began;
  };

  mutable std::mutex mutex_;
  std::list<Call> calls_;
};

}  // namespace patchfeed
