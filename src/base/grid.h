#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "base/box.h"

namespace patchfeed {

// Where a stream's voxels lie in the array that they come from: coordinate i of the stream's axis a is at index
// scale[a] * i + offset[a] on the array's spatial axis source_axis[a]. Whole numbers are the middles of voxels.
struct GridMap {
  Coords source_shape;  // the array's spatial axes, in its own order
  std::array<int, kMaxRank> source_axis{};
  std::array<double, kMaxRank> scale{};
  std::array<double, kMaxRank> offset{};
};

// The windows of the grid sampler on one axis, which cover the `length` voxels from `first`. They step evenly, and
// the last is flush with the end; where the axis is too short, one window straddles it. `overlap` is below `window`.
struct GridAxis {
  int64_t first = 0;
  int64_t length = 1;
  int64_t window = 1;
  int64_t overlap = 0;

  [[nodiscard]] int64_t step() const { return window - overlap; }
  [[nodiscard]] int64_t count() const { return length <= window ? 1 : ceil_div(length - window, step()) + 1; }
  [[nodiscard]] int64_t start(int64_t nth) const {
    return first + (length < window ? -((window - length) / 2) : std::min(nth * step(), length - window));
  }
  // The windows [from, to) that touch the voxels [low, high), which are some of the axis's.
  [[nodiscard]] std::pair<int64_t, int64_t> touching(int64_t low, int64_t high) const {
    const int64_t last = count() - 1;
    const int64_t from = low - first < window ? 0 : (low - first - window) / step() + 1;
    return {std::min(from, last), start(last) < high ? last + 1 : (high - 1 - first) / step() + 1};
  }
};

}  // namespace patchfeed
