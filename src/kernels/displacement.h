#pragma once

#include <span>

#include "kernels/warp.h"

namespace patchfeed {

// How far the warp's elastic part moves what the output at the pivot shows, in the stream's voxels.
Point displacement_at_pivot(const Warp& warp, int rank);
// The same for the output at `offset` from the pivot.
Point displacement_at(const Warp& warp, int rank, const Point& offset);

// An elastic warp's displacements of one field's outputs, as Footprint::density scales them, a row at a time.
// One thread only.
class Displacement {
 public:
  // The floats that it needs for outputs that span `extent` voxels on each axis.
  static int64_t control_count(const Point& extent, int rank, double spacing);
  // Whether that many are enough for these outputs. On a thick axis control points lie closer, counted in its voxels.
  static bool suits(const Footprint& footprint, const Box& outputs);

  // `footprint` has an elastic warp. Both arguments are borrowed.
  Displacement(const Footprint& footprint, std::span<float> controls) : footprint_(footprint), controls_(controls) {}

  // The rows that follow are among these outputs, which suit it and are at most Taps::kLength long.
  void start_tile(const Box& outputs);
  // The displacements on the volume's `axis` along the row through `output`.
  void along_row(const Coords& output, int axis, float* out) const;

 private:
  // The control points from `first` that bear on an output, and their weights.
  struct Support {
    int64_t first = 0;
    int count = 1;
    std::array<float, 4> weights{1, 0, 0, 0};
  };
  [[nodiscard]] Support support(int axis, int64_t output) const;
  [[nodiscard]] Box grid_under(const Box& outputs) const;
  // The spline's value on the outer axes from `axis` on, at control point `offset` of the others.
  [[nodiscard]] float outer_sum(const std::array<Support, kMaxSpatialRank>& supports, int axis, int64_t offset) const;

  const Footprint& footprint_;
  std::span<float> controls_;  // one grid for each axis of the volume
  Box grid_;
  Coords strides_;
  int length_ = 0;
  Taps::Row<int64_t> row_first_{};
  std::array<Taps::Row<float>, 4> row_weights_{};
};

}  // namespace patchfeed
