#include "kernels/displacement.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/random.h"

namespace patchfeed {
namespace {

// It is keyed by its place about the pivot, so that fields of every size and scale see the same warp.
Point move_of_control(const Warp& warp, const Coords& place) {
  const Elastic& elastic = *warp.elastic;
  uint64_t key = elastic.key;
  for (const int64_t step : place) key = nth_word(key, step);
  Point moved{};
  for (int from = 0; from < place.rank(); ++from) {
    if ((elastic.axes >> from & 1U) == 0) continue;
    const double component = (2 * unit(nth_word(key, from)) - 1) * elastic.magnitude * elastic.voxels[from];
    for (int axis = 0; axis < place.rank(); ++axis) moved[axis] += warp.matrix[axis][from] * component;
  }
  return moved;
}

}  // namespace

Point displacement_at_pivot(const Warp& warp, int rank) {
  Point sum{};
  if (!warp.elastic) return sum;
  // The pivot lies on a control point, where the spline weighs that and its two neighbours by 4, 1 and 1.
  Coords counts = Coords::filled(rank, 1);
  for (int axis = 0; axis < rank; ++axis) counts[axis] = (warp.elastic->axes >> axis & 1U) != 0 ? 3 : 1;
  for (int64_t point = 0; point < counts.product(); ++point) {
    Coords place = unravel(point, counts);
    double weight = 1;
    for (int axis = 0; axis < rank; ++axis) {
      if (counts[axis] > 1) weight *= --place[axis] == 0 ? 4.0 / 6 : 1.0 / 6;
    }
    const Point moved = move_of_control(warp, place);
    for (int axis = 0; axis < rank; ++axis) sum[axis] += weight * moved[axis];
  }
  return sum;
}

Point displacement_at(const Warp& warp, int rank, const Point& offset) {
  Point sum{};
  if (!warp.elastic) return sum;
  Box controls = Box::whole(Coords::filled(rank, 1));
  std::array<std::array<double, 4>, kMaxSpatialRank> weights{{{1}, {1}, {1}, {1}}};
  for (int axis = 0; axis < rank; ++axis) {
    if ((warp.elastic->axes >> axis & 1U) == 0) continue;
    const double place = offset[axis] / (warp.elastic->spacing * warp.elastic->voxels[axis]);
    const double t = place - std::floor(place);
    const double u = 1 - t;
    controls.start[axis] = static_cast<int64_t>(std::floor(place)) - 1;
    controls.size[axis] = 4;
    weights[axis] = {u * u * u / 6, (4 - 3 * t * t * (1 + u)) / 6, (4 - 3 * u * u * (1 + t)) / 6, t * t * t / 6};
  }
  for_each_tile(controls, Coords::filled(rank, 1), [&](const Box& control) {
    double weight = 1;
    for (int axis = 0; axis < rank; ++axis) weight *= weights[axis][control.start[axis] - controls.start[axis]];
    const Point moved = move_of_control(warp, control.start);
    for (int axis = 0; axis < rank; ++axis) sum[axis] += weight * moved[axis];
  });
  return sum;
}

int64_t Displacement::control_count(const Point& extent, int rank, double spacing) {
  double count = rank;
  for (int axis = 0; axis < rank; ++axis) count *= std::floor(extent[axis] / spacing) + 6;
  return static_cast<int64_t>(std::min(count, 0x1p56)) + Taps::kLanes;
}

bool Displacement::suits(const Footprint& footprint, const Box& outputs) {
  Point extent{};
  for (int axis = 0; axis < footprint.rank(); ++axis) {
    extent[axis] = static_cast<double>(footprint.size[axis]) * footprint.step[axis];
  }
  const int64_t needed = checked_product(Displacement(footprint, {}).grid_under(outputs).size, footprint.rank());
  return needed >= 0 &&
         needed + Taps::kLanes <= control_count(extent, footprint.rank(), footprint.warp.elastic->spacing);
}

Box Displacement::grid_under(const Box& outputs) const {
  Box grid = outputs;
  for (int axis = 0; axis < outputs.rank(); ++axis) {
    const Support last = support(axis, outputs.end(axis) - 1);
    grid.start[axis] = support(axis, outputs.start[axis]).first;
    grid.size[axis] = last.first + last.count - grid.start[axis];
  }
  return grid;
}

Support Displacement::support(int axis, int64_t output) const {
  const Elastic& elastic = *footprint_.warp.elastic;
  if ((elastic.axes >> axis & 1U) == 0) return {};
  const double place = (footprint_.first[axis] + static_cast<double>(output) * footprint_.step[axis]) /
                       (elastic.spacing * elastic.voxels[axis]);
  const double below = std::floor(place);
  const auto t = static_cast<float>(place - below);
  const float u = 1 - t;
  return {static_cast<int64_t>(below) - 1,
          4,
          {u * u * u / 6, (4 - 3 * t * t * (1 + u)) / 6, (4 - 3 * u * u * (1 + t)) / 6, t * t * t / 6}};
}

void Displacement::start_tile(const Box& outputs) {
  const int last = footprint_.rank() - 1;
  grid_ = grid_under(outputs);
  const int64_t count = grid_points_ = grid_.size.product();
  for (int64_t point = 0; point < count; ++point) {
    Coords place = unravel(point, grid_.size);
    for (int axis = 0; axis <= last; ++axis) place[axis] += grid_.start[axis];
    const Point moved = move_of_control(footprint_.warp, place);
    for (int axis = 0; axis <= last; ++axis) {
      controls_[axis * count + point] = static_cast<float>(moved[axis] * footprint_.density(axis));
    }
  }
  const auto length = static_cast<int>(outputs.size[last]);
  row_.segment_count = 0;
  for (int j = 0; j < length; ++j) {
    const Support own = support(last, outputs.start[last] + j);
    const auto first = static_cast<int32_t>(own.first - grid_.start[last]);
    if (j == 0 || first != row_.segments[row_.segment_count - 1].first)
      row_.segments[row_.segment_count++] = {j, first};
    for (size_t k = 0; k < row_.weights.size(); ++k) row_.weights[k][j] = own.weights[k];
  }
  row_.segments[row_.segment_count].start = length;
  row_.outer_axes = last;
  std::copy_n(c_strides(grid_.size, 1).begin(), last, row_.strides.begin());
  row_output_ = Coords::filled(last, -1);
}

void Displacement::along_row(const Coords& output, int axis, float* out) {
  for (int outer = 0; outer < row_.outer_axes; ++outer) {
    if (std::exchange(row_output_[outer], output[outer]) == output[outer]) continue;
    row_.outer[outer] = support(outer, output[outer]);
    row_.outer[outer].first -= grid_.start[outer];
  }
  kernels_.spline(&controls_[axis * grid_points_], row_, out);
}

}  // namespace patchfeed
