#pragma once

#include <array>

#include "base/box.h"

namespace patchfeed {

// A voxel further away than this bears on a coefficient by less than 2e-5 of its value.
inline constexpr int kSplineRadius = 8;

// The coefficients of the cubic B-spline through a dense block of voxels, on the axes that have a bit in `axes`. They
// are laid out like the voxels, and hold from kSplineRadius off the ends of those axes. The result is `voxels` or one
// of the buffers, which are as large. Beside a NaN, the voxel itself stands in.
const float* spline_coefficients(const float* voxels, const Coords& shape, unsigned axes,
                                 std::array<float*, 2> buffers);

}  // namespace patchfeed
