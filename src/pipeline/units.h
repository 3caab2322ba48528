#pragma once

#include "pipeline/job.h"

namespace patchfeed {

// A batch cut into units of work: runs of rows, or parts of a large row.
class Units {
 public:
  Units(int64_t rows, int64_t bytes, int threads)
      : rows_(rows),
        rows_in_each_(std::clamp<int64_t>(kUnitBytes / (bytes / rows), 1, ceil_div(rows, threads))),
        parts_(std::max<int64_t>(1, std::min(ceil_div(threads, rows), bytes / rows / kUnitBytes))) {}

  [[nodiscard]] int64_t count() const { return ceil_div(rows_, rows_in_each_) * parts_; }
  Job::Rows operator[](int64_t unit) const {
    const int64_t first = unit / parts_ * rows_in_each_;
    return {first, std::min(rows_, first + rows_in_each_), {unit % parts_, parts_}};
  }

 private:
  // Enough output that a unit's overhead vanishes, and little enough that workers end a batch together.
  static constexpr int64_t kUnitBytes = 512 * kKiB;

  int64_t rows_;
  int64_t rows_in_each_;
  int64_t parts_;
};

}  // namespace patchfeed
