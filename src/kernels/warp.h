#pragma once

#include <array>
#include <optional>

#include "kernels/float_kernels.h"
#include "kernels/placement.h"

namespace patchfeed {

using Point = std::array<double, kMaxSpatialRank>;
using Matrix = std::array<Point, kMaxSpatialRank>;

inline constexpr Matrix kIdentity{{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}, {0, 0, 0, 1}}};

// A smooth random displacement: a cubic B-spline with a control point every `spacing` voxels.
struct Elastic {
  unsigned axes = 0;  // a bit for each axis that it moves and varies along
  double spacing = 1;
  double magnitude = 0;  // no component of a displacement is longer
  uint64_t key = 0;
};

// All of a sample's spatial changes. The output at offset y from the pivot shows what lies at matrix * (y +
// elastic(y)).
struct Warp {
  Matrix matrix = kIdentity;
  std::optional<Elastic> elastic;
};

// Where a field's outputs lie in a volume. Positions are in the stream's voxels; whole numbers are voxels' middles.
struct Footprint {
  Coords size;
  Point pivot{};
  Point first{};  // output j is at offset first + j * step from the pivot, before the warp
  Point step{};
  Warp warp;

  Box region;     // all else is outside
  Coords shape;   // of the volume, in the stream's voxels
  Coords stored;  // and in its own, which span the same extent
  Pad pad = Pad::kConstant;

  [[nodiscard]] int rank() const { return size.rank(); }
  // The stored voxels in one of the stream's.
  [[nodiscard]] double density(int axis) const {
    return static_cast<double>(stored[axis]) / static_cast<double>(shape[axis]);
  }
};

// The stored voxel nearest to the stream's voxel `place`, on an axis of `length` that is stored as `stored`.
inline int64_t nearest_stored(int64_t place, int64_t length, int64_t stored) {
  return static_cast<int64_t>(static_cast<__int128_t>(2 * place + 1) * stored / (2 * length));
}

// The stored voxels that overlap `box`.
inline Box stored_under(Box box, const Coords& shape, const Coords& stored) {
  for (int axis = 0; axis < box.rank(); ++axis) {
    const auto scaled = [&](int64_t edge, int64_t rounding) {
      return static_cast<int64_t>((static_cast<__int128_t>(edge) * stored[axis] + rounding) / shape[axis]);
    };
    const int64_t end = scaled(box.end(axis), shape[axis] - 1);
    box.start[axis] = scaled(box.start[axis], 0);
    box.size[axis] = end - box.start[axis];
  }
  return box;
}

}  // namespace patchfeed
