#include "stitch/window_tally.h"

#include <algorithm>

#include "base/error.h"

namespace patchfeed {

WindowTally::WindowTally(const StitchPlan& plan, int64_t first, int64_t skipped)
    : plan_(plan), windows_(plan.owned), first_(first), claimed_(skipped), in_order_(skipped) {
  for (int axis = 0; axis < windows_.rank(); ++axis) {
    const auto [from, to] = plan.axis(axis).touching(plan.owned.start[axis], plan.owned.end(axis));
    windows_.start[axis] = from;
    windows_.size[axis] = to - from;
  }
  seen_.resize(windows_.size.product() * plan.views);
  int64_t samples = 0;
  for (const auto& [from, end] : plan.places) run_starts_.push_back(std::exchange(samples, samples + end - from));
}

int64_t WindowTally::rank_of(const Coords& number) const {
  int64_t rank = 0;
  for (int axis = 0; axis < number.rank(); ++axis)
    rank = rank * windows_.size[axis] + number[axis] - windows_.start[axis];
  return rank;
}

std::optional<Coords> WindowTally::claim(const Box& window, int64_t index) {
  Coords number = window.start;
  Coords center = window.start;
  bool known = true;
  for (int i = 0; i < window.rank(); ++i) {
    const GridAxis axis = plan_.axis(i);
    center[i] += axis.window / 2;
    number[i] = std::clamp(ceil_div(window.start[i] - axis.first, axis.step()), windows_.start[i], windows_.end(i) - 1);
    known = known && axis.start(number[i]) == window.start[i];
  }
  const int64_t rank = rank_of(number);
  const int64_t view = std::max<int64_t>(index, 0) % plan_.views;
  if (known && rank < first_) return std::nullopt;
  if (known && seen_[rank * plan_.views + view]) {
    fail(ErrorCode::kUsage, "subject {}: the window at {} was added before; add each batch once", plan_.id,
         shape_text(center));
  }
  if (!known || rank < settled_) {
    fail(ErrorCode::kUsage,
         "subject {}: this rank has no window centred at {}; add batches of the stitcher's own loader", plan_.id,
         shape_text(center));
  }
  seen_[rank * plan_.views + view] = true;
  ++claimed_;
  if (nth_of(index) == in_order_) {
    ++in_order_;
    settled_ = rank;
  }
  return number;
}

// Negative if the plan does not tell.
int64_t WindowTally::nth_of(int64_t index) const {
  const auto run = std::ranges::upper_bound(plan_.places, index, {}, &std::pair<int64_t, int64_t>::second);
  if (run == plan_.places.end() || index < run->first) return -1;
  return run_starts_[run - plan_.places.begin()] + index - run->first;
}

int64_t WindowTally::views_seen(int64_t rank) const {
  const auto first = seen_.begin() + rank * plan_.views;
  return std::count(first, first + plan_.views, true);
}

bool WindowTally::is_over(int64_t rank) const {
  return is_full() || rank < settled_ || views_seen(rank) == plan_.views;
}

}  // namespace patchfeed
