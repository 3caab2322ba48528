#pragma once

#include <span>

#include "base/box.h"

// Changes to one channel of a patch, dense in C order. NaN marks a voxel that is outside: it stays NaN, and has no
// effect on any other.
namespace patchfeed {

inline constexpr double kMaxBlurSigma = 16;
inline constexpr unsigned kEveryAxis = ~0U;

void add_noise(std::span<float> values, double sigma, uint64_t key);
void change_brightness(std::span<float> values, double factor);
void add_offset(std::span<float> values, double offset);
// Multiplies by the exponential of a cubic in coordinates that run from -1 to 1. The coefficient of the term with the
// powers (p0, p1, ...) is `coefficient` of the number that has those digits in base 4.
void add_bias_field(std::span<float> values, const Coords& shape, FunctionRef<double(int64_t)> coefficient);
// About the mean, and within the old range.
void change_contrast(std::span<float> values, double factor);
// Keeps the mean and the deviation. `inverted` bends the curve from the bright end.
void change_gamma(std::span<float> values, double exponent, bool inverted);

// With a sigma for each axis. `spare` is as long as `values`.
void blur(std::span<float> values, const Coords& shape, std::span<const double> sigmas, std::span<float> spare);
// Down to `factor` of the voxels by nearest voxel, and linearly up again, on each axis that has a bit in `axes`.
void lower_resolution(std::span<float> values, const Coords& shape, double factor, std::span<float> spare,
                      unsigned axes = kEveryAxis);

}  // namespace patchfeed
