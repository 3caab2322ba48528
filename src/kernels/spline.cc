#include "kernels/spline.h"

#include <numbers>
#include <utility>

#include "kernels/float_kernels.h"

namespace patchfeed {
namespace {

constexpr int kWidth = 2 * kSplineRadius + 1;

// The usual recursive filter, written out and cut short, so that a coefficient does not depend on where its block ends.
constexpr std::array<float, kWidth> kWeights = [] {
  std::array<double, kSplineRadius + 1> powers{1};
  double total = 1;
  for (int k = 1; k <= kSplineRadius; ++k) {
    powers[k] = powers[k - 1] * (std::numbers::sqrt3 - 2);
    total += 2 * powers[k];
  }
  std::array<float, kWidth> weights{};
  for (int k = 0; k <= kSplineRadius; ++k) {
    weights[kSplineRadius - k] = weights[kSplineRadius + k] = static_cast<float>(powers[k] / total);
  }
  return weights;
}();

}  // namespace

const float* spline_coefficients(const float* voxels, const Coords& shape, unsigned axes,
                                 std::array<float*, 2> buffers) {
  const Coords strides = c_strides(shape, 1);
  int64_t first = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if ((axes >> axis & 1U) == 0) continue;
    // One run over the whole block is faster than its rows, and only the margins get values from the wrong row.
    first += kSplineRadius * strides[axis];
    std::array<const float*, kWidth> rows;
    for (int k = 0; k < kWidth; ++k) rows[k] = voxels + first + (k - kSplineRadius) * strides[axis];
    float_kernels().combine(rows, kWeights.data(), voxels + first,
                            {buffers[0] + first, static_cast<size_t>(shape.product() - 2 * first)});
    voxels = buffers[0];
    std::swap(buffers[0], buffers[1]);
  }
  return voxels;
}

}  // namespace patchfeed
