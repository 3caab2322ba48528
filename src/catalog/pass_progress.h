#pragma once

#include <algorithm>
#include <atomic>
#include <string_view>

#include "base/function_ref.h"
#include "base/reporter.h"

namespace patchfeed {

// A Heartbeat that is told what share of its work was done since the last call.
using Advance = FunctionRef<void(double)>;

// Reports a pass over subjects. Its arguments are borrowed. Thread-safe.
class PassProgress {
 public:
  PassProgress(std::string_view task, int64_t subjects, Reporter& reporter)
      : task_(task), subjects_(subjects), reporter_(reporter) {}

  // Counts subjects, or percent where they are too few to show that a large one is under way.
  void advance(double share_of_a_subject) {
    constexpr double kRounding = 1e-6;
    const double done = (done_ += share_of_a_subject) + kRounding;
    const int64_t total = std::max<int64_t>(subjects_, 100);
    const double steps = done * static_cast<double>(total) / static_cast<double>(subjects_);
    reporter_.progress(task_, std::min(total, static_cast<int64_t>(steps)), total);
  }

 private:
  std::string_view task_;
  int64_t subjects_;
  Reporter& reporter_;
  std::atomic<double> done_ = 0;
};

}  // namespace patchfeed
