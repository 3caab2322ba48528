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
  // The displacements on the volume's `axis` along the row through `output`. `out` has room for Taps::kLanes more.
  void along_row(const Coords& output, int axis, float* out);

 private:
  [[nodiscard]] Support support(int axis, int64_t output) const;
  [[nodiscard]] Box grid_under(const Box& outputs) const;

  const Footprint& footprint_;
  std::span<float> controls_;  // one grid for each axis of the volume
  Box grid_;
  int64_t grid_points_ = 0;
  SplineRow row_;
  Coords row_output_;  // that its outer supports are for
  const FloatKernels& kernels_ = float_kernels();
};

}  // namespace patchfeed
