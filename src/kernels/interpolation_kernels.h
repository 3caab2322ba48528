#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "kernels/float_kernels.h"

namespace patchfeed {

// The inner loops of cubic interpolation, of votes and of averages. Every variant gives the same bits, on every CPU.
struct InterpolationKernels {
  // A cubic B-spline, or the nearest of `voxels` where a NaN is among the coefficients. It reads one coefficient before
  // and two after a corner on each axis of the blend, and up to three elements beyond the block.
  void (*cubic)(const float* coefficients, const float* voxels, const Taps& taps, const BlendAxes& blend,
                std::span<float> out);
  // As Resampler::vote, for elements of 1, 2, 4 and 8 bytes.
  using Vote = void (*)(const std::byte* block, const Taps& taps, const BlendAxes& blend, uint64_t fill, std::byte* row,
                        int length);
  std::array<Vote, 4> vote;

  // The sums and marks of the next two have room for this many entries beyond the row's.
  static constexpr size_t kSlack = 64;
  // Adds each value other than NaN, times `weight`, to `sums`, and `weight` itself to `weights`.
  void (*add_row)(std::span<const float> row, float weight, float* sums, float* weights);
  // Sets the bits in `marks` in which `row` differs from `model`.
  void (*mark_differences)(std::span<const uint8_t> row, const uint8_t* model, uint8_t* marks);
};

// For this CPU.
const InterpolationKernels& interpolation_kernels();

}  // namespace patchfeed
