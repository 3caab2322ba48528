#include "kernels/placement.h"

namespace patchfeed {
namespace {

// Along one axis, `length` outputs from `position` on take the voxels source, source + step, ...
struct Run {
  int64_t position;
  int64_t length;
  int64_t source;
  int64_t step;

  [[nodiscard]] int64_t last_source() const { return source + (length - 1) * step; }
};

// The longest run from `position`, up to `end`, on an axis of `size` voxels under edge or reflect padding.
Run run_from(int64_t position, int64_t end, int64_t size, Pad pad) {
  const auto run = [&](int64_t length, int64_t source, int64_t step) {
    return Run{position, std::min(length, end - position), source, step};
  };
  if (size == 1) return run(end - position, 0, 0);
  if (pad == Pad::kEdge) {
    if (position < 0) return run(-position, 0, 0);
    return position < size ? run(size - position, position, 1) : run(end - position, size - 1, 0);
  }
  const int64_t period = 2 * (size - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < size ? run(size - phase, phase, 1) : run(period - phase, period - phase, -1);
}

Run run_from(int64_t position, int64_t end, const Box& volume, int axis, Pad pad) {
  const int64_t origin = volume.start[axis];
  const Run run = run_from(position - origin, end - origin, volume.size[axis], pad);
  return {position, run.length, run.source + origin, run.step};
}

// The part of `run` whose voxels lie in [low, high). Its length may be 0 or less.
Run clip(const Run& run, int64_t low, int64_t high) {
  if (run.step == 0) return {run.position, run.source >= low && run.source < high ? run.length : 0, run.source, 0};
  const int64_t skipped = std::max<int64_t>(0, run.step > 0 ? low - run.source : run.source - (high - 1));
  const int64_t end = std::min(run.length, run.step > 0 ? high - run.source : run.source - low + 1);
  return {run.position + skipped, end - skipped, run.source + skipped * run.step, run.step};
}

}  // namespace

Placement::Placement(const MutableView& target, const Box& volume, Pad pad)
    : target_(target), volume_(volume), pad_(pad), needed_(intersect(target.box, volume)) {
  if (needed_ == target.box) pad_ = Pad::kConstant;  // the plainest path, since nothing is padded
  if (pad_ == Pad::kConstant) return;
  for (int axis = 0; axis < volume.rank(); ++axis) {
    int64_t low = volume.end(axis);
    int64_t high = 0;
    for (int64_t position = target.box.start[axis]; position < target.box.end(axis);) {
      const Run run = run_from(position, target.box.end(axis), volume, axis, pad);
      low = std::min({low, run.source, run.last_source()});
      high = std::max({high, run.source, run.last_source()});
      position += run.length;
    }
    needed_.start[axis] = low;
    needed_.size[axis] = high - low + 1;
  }
}

void Placement::fill_outside(DType dtype, long double value) const {
  if (pad_ != Pad::kConstant || needed_ == target_.box) return;
  if (needed_.empty()) return fill(target_, dtype, value);
  // Peel the slabs before and after the real voxels off one axis at a time.
  Box rest = target_.box;
  for (int axis = 0; axis < rest.rank(); ++axis) {
    Box before = rest;
    before.size[axis] = needed_.start[axis] - rest.start[axis];
    Box after = rest;
    after.start[axis] = needed_.end(axis);
    after.size[axis] = rest.end(axis) - needed_.end(axis);
    if (before.size[axis] > 0) fill(target_.slice(before), dtype, value);
    if (after.size[axis] > 0) fill(target_.slice(after), dtype, value);
    rest.start[axis] = needed_.start[axis];
    rest.size[axis] = needed_.size[axis];
  }
}

void Placement::fill_inside(DType dtype, long double value) const {
  if (!needed_.empty()) fill(target_.slice(needed_), dtype, value);
}

bool Placement::place(const View& piece, const Converter& converter) const {
  return place_with(piece, [&](const View& from, const MutableView& to) { return converter.copy(from, to); });
}

bool Placement::place_with(const View& piece, Copy copy) const {
  const Box shared = intersect(piece.box, needed_);
  if (shared.empty()) return true;
  if (pad_ == Pad::kConstant) return copy(piece.slice(shared), target_.slice(shared));
  return place_runs(0, piece, target_, copy);
}

// The axes before `axis` are already narrowed to one run each, in both views.
bool Placement::place_runs(int axis, const View& source, const MutableView& target, Copy copy) const {
  if (axis == volume_.rank()) return copy(source, target);
  bool exact = true;
  for (int64_t position = target.box.start[axis]; position < target.box.end(axis);) {
    const Run whole = run_from(position, target.box.end(axis), volume_, axis, pad_);
    position += whole.length;
    const Run run = clip(whole, source.box.start[axis], source.box.end(axis));
    if (run.length <= 0) continue;
    View from = source;
    from.data += (run.source - source.box.start[axis]) * source.strides[axis];
    from.strides[axis] *= run.step;
    MutableView to = target;
    to.data += (run.position - target.box.start[axis]) * target.strides[axis];
    from.box.size[axis] = to.box.size[axis] = run.length;
    exact &= place_runs(axis + 1, from, to, copy);
  }
  return exact;
}

}  // namespace patchfeed
