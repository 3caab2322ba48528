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
      tally_(plan, resumed.restart, resumed.skipped),
      windows_(tally_.windows()),
      tile_(tile),
      reach_(Coords::filled(plan.window.rank(), 0)),
      progress_(resumed),
      passed_(resumed.restart) {
  for (int axis = 0; axis < plan.window.rank(); ++axis) schedule_axis(axis);
  progress_.samples = plan.windows;
}

void Sweep::schedule_axis(int axis) {
  const int64_t tile = tile_[axis];
  const GridAxis grid = plan_.axis(axis);
  const int64_t low = plan_.owned.start[axis];
  const int64_t high = plan_.owned.end(axis);
  const int64_t first = windows_.start[axis];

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
  std::vector<int64_t>& lasts = last_windows_.emplace_back();
  for (const Waiting& one : tiles) lasts.push_back(first + one.window);
  std::sort(pieces.begin(), pieces.end());
  std::sort(tiles.begin(), tiles.end());
}

int64_t Sweep::next_use(const Coords& tile_start, const Coords& number) const {
  if (const int64_t rank = tally_.rank_of(number); !tally_.is_over(rank)) return rank;
  Coords next = number;
  Coords last = number;
  for (int axis = number.rank() - 1; axis >= 0; --axis) {
    const int64_t start = tile_start[axis];
    const auto [from, to] = plan_.axis(axis).touching(start, std::min(start + tile_[axis], plan_.owned.end(axis)));
    if (++next[axis] < to) return tally_.rank_of(next);
    next[axis] = from;
    last[axis] = last_windows_[axis][(start - plan_.owned.start[axis]) / tile_[axis]];
  }
  return tally_.rank_of(last);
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
  bool wrote = false;
  for (; passed_ < count && tally_.is_over(passed_); ++passed_) {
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
  for (; progress_.restart < restart; ++progress_.restart) progress_.skipped += tally_.views_seen(progress_.restart);
  return progress_;
}

}  // namespace patchfeed
