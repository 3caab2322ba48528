#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>

// The inner loops of resampling and of intensity changes. NaN marks a voxel that is outside, and stays NaN. Every
// variant gives the same bits, on every CPU.
namespace patchfeed {

inline constexpr int kMaxSpatialRank = 4;
// The elements beyond a block that kernels may read.
inline constexpr int kBlockSlack = 64;
inline constexpr float kOutside = std::numeric_limits<float>::quiet_NaN();

// Where a row's outputs lie in a dense block of voxels. Kernels may touch the entries beyond the row's length.
struct Taps {
  static constexpr int kLength = 256;
  static constexpr int kLanes = 16;  // the most in a vector
  template <typename T>
  using Row = std::array<T, kLength>;

  alignas(64) Row<int32_t> corner;   // the first of the voxels around the output
  alignas(64) Row<int32_t> nearest;  // -1 where the output is outside
  alignas(64) std::array<Row<float>, kMaxSpatialRank> fraction;
};

// A row's course along one axis of the block. Output j lies at start + j * step + shift[j].
struct Walk {
  float start = 0;
  float step = 0;
  const float* shift = nullptr;  // Taps::kLength of them, or none
  float inside_from = 0;         // half-open
  float inside_to = 0;
  float mirror = 0;  // with a period, of either sign, positions are folded to between mirror and mirror + period / 2
  float period = 0;
  float lowest = 0;  // then clamped
  float highest = 0;
  float last_corner = 0;
  float stride = 0;
  float reach = 0;  // no shift is longer
  int axis = 0;
};

// The axes on which a blend interpolates.
struct BlendAxes {
  bool along_rows = false;  // the block's last axis, whose fractions are those of `last_axis`
  int last_axis = 0;
  int count = 0;  // of the others
  std::array<int, kMaxSpatialRank> axes{};
  std::array<int32_t, kMaxSpatialRank> strides{};
  bool is_level = false;  // each row of outputs keeps to one row of the block, and runs one way along it
};

// The control points of a cubic B-spline that bear on a place: `count` from `first`, with their weights.
struct Support {
  int64_t first = 0;
  int count = 1;
  std::array<float, 4> weights{1, 0, 0, 0};
};

// A row of outputs through a grid of control points.
struct SplineRow {
  // The outputs from `start` that have the same control points, from `first`.
  struct Segment {
    int32_t start = 0;
    int32_t first = 0;
  };
  int outer_axes = 0;
  std::array<Support, kMaxSpatialRank - 1> outer{};  // `first` counts from the grid's corner
  std::array<int64_t, kMaxSpatialRank - 1> strides{};
  int segment_count = 0;
  std::array<Segment, Taps::kLength + 1> segments{};  // and one that starts at the row's end
  std::array<std::array<float, Taps::kLength + Taps::kLanes>, 4> weights{};
};

// (clamp(x, low, high) - subtract) / divide * multiply + add
struct Rescale {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  float subtract = 0;
  float divide = 1;
  float multiply = 1;
  float add = 0;
};

// Of the finite values, each less `shift`.
struct Sums {
  double count = 0;
  double sum = 0;
  double squares = 0;
  double lowest = std::numeric_limits<double>::infinity();  // these two are not shifted
  double highest = -std::numeric_limits<double>::infinity();
};

struct FloatKernels {
  // Writes `out`: the taps of `base`, moved by the two offsets and by each walk. The block has under 2^24 voxels.
  using Locate = void (*)(const Taps& base, int32_t corner_offset, int32_t nearest_offset, std::span<const Walk> walks,
                          int length, Taps& out);
  Locate locate;
  // The same, but only Taps::nearest is sure to be written.
  Locate locate_nearest;
  // Interpolates linearly, and takes the nearest voxel beside a NaN. It may read kBlockSlack beyond the block.
  void (*blend)(const float* block, const Taps& taps, const BlendAxes& blend, std::span<float> out);
  // The spline's values. It may read Taps::kLanes beyond the grid, and write that many beyond the row.
  void (*spline)(const float* grid, const SplineRow& row, float* out);
  // out[i] is the sum of weights[k] * rows[k][i]. With `center`, center[i] stands in for a NaN, and is kept if NaN.
  void (*combine)(std::span<const float* const> rows, const float* weights, const float* center, std::span<float> out);
  void (*rescale)(std::span<float> values, const Rescale& rescale);
  // For values from 0 to 1, and a positive exponent.
  void (*power)(std::span<float> values, float exponent);
  // Multiplies value j by 2 to the power of a cubic, highest coefficient first, in start + j * step.
  void (*shade)(std::span<float> values, const std::array<float, 4>& cubic, float start, float step);
  Sums (*sum)(std::span<const float> values, double shift);
  bool (*any_outside)(std::span<const float> values);
};

// For this CPU.
const FloatKernels& float_kernels();

}  // namespace patchfeed
