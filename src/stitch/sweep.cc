#include "stitch/sweep.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "stitch/source_grid.h"

namespace patchfeed {

SweepProgress SweepProgress::parse(const std::string& note) {
  SweepProgress read;
  std::istringstream text(note);
  text >> read.next >> read.restart >> read.skipped >> read.samples;
  return text && read.skipped >= 0 && read.restart >= 0 && read.restart <= read.next ? read : SweepProgress();
}

std::string SweepProgress::to_text() const { return fmt::format("{} {} {} {}", next, restart, skipped, samples); }

Sweep::Sweep(const StitchPlan& plan, const Box& written, const Coords& piece, const Coords& tile,
             const SweepProgress& resumed)
    : plan_(plan),
      written_(written),
      piece_(piece),
      windows_(plan.owned),
      reach_(Coords::filled(plan.window.rank(), 0)),
      progress_(resumed),
      first_(resumed.restart),
      passed_(resumed.restart),
      claimed_(resumed.skipped),
      in_order_(resumed.skipped) {
  for (int axis = 0; axis < plan.window.rank(); ++axis) schedule_axis(axis, tile[axis]);
  progress_.samples = plan.windows;
  seen_.resize(windows_.size.product() * plan.views);
  int64_t samples = 0;
  for (const auto& [first, end] : plan.places) run_starts_.push_back(std::exchange(samples, samples + end - first));
}

void Sweep::schedule_axis(int axis, int64_t tile) {
  const GridAxis grid = plan_.axis(axis);
  const int64_t low = plan_.owned.start[axis];
  const int64_t high = plan_.owned.end(axis);
  const auto [first, end] = grid.touching(low, high);
  windows_.start[axis] = first;
  windows_.size[axis] = end - first;

  std::vector<Waiting>& tiles = tiles_.emplace_back();
  for (int64_t start = low; start < high; start += tile) {
    tiles.push_back({grid.touching(start, std::min(start + tile, high)).second - 1 - first, start});
  }
  std::vector<Waiting>& pieces = pieces_.emplace_back();
  const int own = plan_.grid.source_axis[axis];
  for (int64_t start = written_.start[own]; start < written_.end(own); start += piece_[own]) {
    const auto [from, to] = voxels_behind(plan_, axis, start, std::min(start + piece_[own], written_.end(own)));
    const auto [earliest, after] = grid.touching(from, to);
    pieces.push_back({after - 1 - first, start});
    reach_[axis] = std::max(reach_[axis], after - 1 - earliest);
    for (int64_t i = (from - low) / tile; i <= (to - 1 - low) / tile; ++i) {
      tiles[i].window = std::max(tiles[i].window, pieces.back().window);
    }
  }
  std::sort(pieces.begin(), pieces.end());
  std::sort(tiles.begin(), tiles.end());
}

std::optional<Coords> Sweep::claim(const Box& window, int64_t view, int64_t index) {
  Coords number = window.start;
  Coords center = window.start;
  int64_t rank = 0;
  bool known = true;
  for (int i = 0; i < window.rank(); ++i) {
    const GridAxis axis = plan_.axis(i);
    center[i] += axis.window / 2;
    number[i] = std::clamp(ceil_div(window.start[i] - axis.first, axis.step()), windows_.start[i], windows_.end(i) - 1);
    known = known && axis.start(number[i]) == window.start[i];
    rank = rank * windows_.size[i] + number[i] - windows_.start[i];
  }
  if (known && rank < first_) return std::nullopt;
  if (known && seen_[rank * plan_.views + view]) {
    fail(ErrorCode::kUsage, "subject {}: the window at {} was added before; add each batch once", plan_.id,
         shape_text(center));
  }
  if (!known || rank < passed_) {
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
int64_t Sweep::nth_of(int64_t index) const {
  const auto run = std::ranges::upper_bound(plan_.places, index, {}, &std::pair<int64_t, int64_t>::second);
  if (run == plan_.places.end() || index < run->first) return -1;
  return run_starts_[run - plan_.places.begin()] + index - run->first;
}

int64_t Sweep::views_seen(int64_t rank) const {
  const auto first = seen_.begin() + rank * plan_.views;
  return std::count(first, first + plan_.views, true);
}

void Sweep::for_each_due(const Schedule& schedule, const Coords& window, FunctionRef<void(const Coords&)> visit) {
  Box due = Box::whole(window);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const std::vector<Waiting>& waiting = schedule[axis];
    due.start[axis] = std::ranges::lower_bound(waiting, window[axis], {}, &Waiting::window) - waiting.begin();
    due.size[axis] =
        std::ranges::upper_bound(waiting, window[axis], {}, &Waiting::window) - waiting.begin() - due.start[axis];
  }
  if (due.empty()) return;
  for_each_tile(due, Coords::filled(window.rank(), 1), [&](const Box& one) {
    Coords start = one.start;
    for (int axis = 0; axis < start.rank(); ++axis) start[axis] = schedule[axis][one.start[axis]].start;
    visit(start);
  });
}

bool Sweep::advance(FunctionRef<void(const Box&)> write, FunctionRef<void(const Coords&)> discard) {
  const int64_t count = windows_.size.product();
  if (claimed_ == plan_.windows) settled_ = count;
  bool wrote = false;
  for (; passed_ < count && (passed_ < settled_ || views_seen(passed_) == plan_.views); ++passed_) {
    const Coords window = unravel(passed_, windows_.size);
    if (passed_ >= progress_.next) {
      for_each_due(pieces_, window, [&](const Coords& start) {
        Box piece{start, piece_};
        for (int axis = 0; axis < start.rank(); ++axis) piece.start[plan_.grid.source_axis[axis]] = start[axis];
        write(intersect(piece, written_));
        wrote = true;
      });
      progress_.next = passed_ + 1;
    }
    for_each_due(tiles_, window, discard);
  }
  return wrote;
}

SweepProgress Sweep::progress() {
  int64_t restart = progress_.next;
  if (restart < windows_.size.product()) {
    const Coords next = unravel(progress_.next, windows_.size);
    const Coords strides = c_strides(windows_.size, 1);
    restart = 0;
    // Once an axis reaches back to its first window, pieces further along it may need that one's whole layer.
    for (int axis = 0; axis < next.rank() && next[axis] >= reach_[axis]; ++axis) {
      restart += (next[axis] - reach_[axis]) * strides[axis];
    }
  }
  for (; progress_.restart < restart; ++progress_.restart) progress_.skipped += views_seen(progress_.restart);
  return progress_;
}

}  // namespace patchfeed
