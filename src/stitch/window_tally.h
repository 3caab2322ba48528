#pragma once

#include <optional>
#include <vector>

#include "base/stitch_plan.h"

namespace patchfeed {

// Which of one rank's windows of a subject have come. They are ranked in C order, and may come in any.
class WindowTally {
 public:
  // `plan` must outlive it. An earlier attempt had the windows before the rank `first`, which are `skipped` samples.
  WindowTally(const StitchPlan& plan, int64_t first, int64_t skipped);

  // Returns the window's number on each axis, or nothing if only an earlier attempt needed it. `index` is the batch's,
  // or negative. Throws kUsage if no window lies there, or this view of it was claimed before.
  std::optional<Coords> claim(const Box& window, int64_t index);
  // Samples, with those that were skipped.
  [[nodiscard]] int64_t claimed() const { return claimed_; }
  [[nodiscard]] bool is_full() const { return claimed_ == plan_.windows; }

  // The numbers of those that touch the owned box.
  [[nodiscard]] const Box& windows() const { return windows_; }
  [[nodiscard]] int64_t rank_of(const Coords& number) const;
  [[nodiscard]] int64_t views_seen(int64_t rank) const;
  // Whether all its views have come, or the mask leaves it out.
  [[nodiscard]] bool is_over(int64_t rank) const;

 private:
  [[nodiscard]] int64_t nth_of(int64_t index) const;

  const StitchPlan& plan_;
  Box windows_;
  std::vector<bool> seen_;
  int64_t first_;
  int64_t claimed_;
  int64_t in_order_;                 // samples that came with none missing before them
  int64_t settled_ = 0;              // so a window before this one that has not come is left out by the mask
  std::vector<int64_t> run_starts_;  // the samples before each of the plan's runs of places
};

}  // namespace patchfeed
