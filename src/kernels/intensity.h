#pragma once

#include <span>

#include "base/box.h"

// Changes to one channel of a patch, dense in C order. NaN marks a voxel that is outside: it stays NaN, and has no
// effect on any other.
namespace patchfeed {

inline constexpr double kMaxBlurSigma = 16;

void add_noise(std::span<float> values, double sigma, uint64_t key);
void change_brightness(std::span<float> values, double factor);
// About the mean, and within the old range.
void change_contrast(std::span<float> values, double factor);
// Keeps the mean and the deviation. `inverted` bends the curve from the bright end.
void change_gamma(std::span<float> values, double exponent, bool inverted);

// `spare` is as long as `values`.
void blur(std::span<float> values, const Coords& shape, double sigma, std::span<float> spare);
// Down to `factor` of the voxels on each axis by nearest voxel, and linearly up again.
void lower_resolution(std::span<float> values, const Coords& shape, double factor, std::span<float> spare);

}  // namespace patchfeed
