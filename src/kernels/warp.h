#pragma once

#include <array>
#include <cmath>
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
  Point voxels{1, 1, 1, 1};  // each axis's in one voxel of those two lengths; below 1 on a thick axis
};

// All of a sample's spatial changes. The output at offset y from the pivot shows what lies at matrix * (y +
// elastic(y)).
struct Warp {
  Matrix matrix = kIdentity;
  std::optional<Elastic> elastic;
};

// Where the stream's voxels lie among stored ones: position p is at index matrix * p + offset.
struct StoredMap {
  Matrix matrix = kIdentity;
  Point offset{};
  Box voxels;    // those that there are
  Point from{};  // the indices that the source covers, half-open; they may be infinite
  Point to{};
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
  std::optional<StoredMap> map;  // in place of `stored`

  [[nodiscard]] int rank() const { return size.rank(); }
  // Whether the map turns the axis into others. The next two leave such an axis in the stream's voxels.
  [[nodiscard]] bool is_oblique(int axis) const;
  // The stored voxels in one of the stream's.
  [[nodiscard]] double density(int axis) const;
  [[nodiscard]] double in_store(int axis, double position) const;
  // The stored voxels that the region does not hide. May be empty.
  [[nodiscard]] Box readable() const;
  // `map`, or the one that `shape` and `stored` stand for.
  [[nodiscard]] StoredMap as_map() const;
};

// Rounds off what arithmetic left of an edge between voxels, so that it takes no sliver of the next one.
inline double snapped_edge(double edge) { return std::floor(edge * 0x1p20 + 0.5) * 0x1p-20; }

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
