#include "catalog/grid_math.h"

#include <cmath>

#include "base/search.h"

namespace patchfeed {
namespace {

constexpr int kAxes = VoxelMap::kAxes;
// In voxels, as are the next two. Far beyond any array, and safe to add up.
constexpr double kFar = 0x1p58;
constexpr double kTie = 1e-7;
// Headers hold float32, or a few decimals.
constexpr double kUnnoticed = 1e-3;

int64_t floor_of(double position) { return static_cast<int64_t>(std::clamp(std::floor(position), -kFar, kFar)); }

bool lies_within(const VoxelMap& map, const Box& box, const Box& extent) {
  const Span span = span_of(map, box);
  for (int axis = 0; axis < box.rank(); ++axis) {
    if (nearest_voxel(span.low[axis]) < extent.start[axis] || nearest_voxel(span.high[axis]) >= extent.end(axis))
      return false;
  }
  return true;
}

// Moves each side of a box that lies within the extent out as far as it stays so, and in `limit`.
void widen(const VoxelMap& map, const Box& limit, const Box& extent, Box& box) {
  for (int axis = 0; axis < box.rank(); ++axis) {
    for (const bool is_low : {true, false}) {
      const auto grown = [&](int64_t more) {
        Box larger = box;
        larger.size[axis] += more;
        if (is_low) larger.start[axis] -= more;
        return larger;
      };
      const int64_t room = is_low ? box.start[axis] - limit.start[axis] : limit.end(axis) - box.end(axis);
      box = grown(first_where(room, [&](int64_t more) { return !lies_within(map, grown(more + 1), extent); }));
    }
  }
}

}  // namespace

Span span_of(const VoxelMap& map, const Box& box, double margin) {
  Span span{map.offset, map.offset};
  for (int row = 0; row < box.rank(); ++row) {
    for (int column = 0; column < box.rank(); ++column) {
      const double first = map.matrix[row][column] * (static_cast<double>(box.start[column]) - margin);
      const double last = map.matrix[row][column] * (static_cast<double>(box.end(column) - 1) + margin);
      span.low[row] += std::min(first, last);
      span.high[row] += std::max(first, last);
    }
  }
  return span;
}

Box box_under(const VoxelMap& map, const Box& box) {
  if (box.empty()) return box;
  const Span span = span_of(map, box, 0.5);
  Box under = box;
  for (int axis = 0; axis < box.rank(); ++axis) {
    under.start[axis] = nearest_voxel(span.low[axis]);
    under.size[axis] = std::max<int64_t>(1, floor_of(span.high[axis] + 1.5 - kTie) - under.start[axis]);
  }
  return under;
}

std::optional<VoxelMap> inverse_of(const VoxelMap& map) {
  auto matrix = map.matrix;
  VoxelMap inverse;
  for (int axis = 0; axis < kAxes; ++axis) {
    int best = axis;
    for (int row = axis + 1; row < kAxes; ++row) {
      if (std::abs(matrix[row][axis]) > std::abs(matrix[best][axis])) best = row;
    }
    std::swap(matrix[axis], matrix[best]);
    std::swap(inverse.matrix[axis], inverse.matrix[best]);
    const double pivot = matrix[axis][axis];
    if (!std::isnormal(pivot)) return std::nullopt;
    for (double& number : matrix[axis]) number /= pivot;
    for (double& number : inverse.matrix[axis]) number /= pivot;
    for (int row = 0; row < kAxes; ++row) {
      const double factor = row == axis ? 0 : matrix[row][axis];
      for (int column = 0; column < kAxes; ++column) {
        matrix[row][column] -= factor * matrix[axis][column];
        inverse.matrix[row][column] -= factor * inverse.matrix[axis][column];
      }
    }
  }
  inverse.offset = inverse(map.offset);
  for (double& number : inverse.offset) number = -number;
  const auto is_finite = [](double number) { return std::isfinite(number); };
  return std::ranges::all_of(inverse.offset, is_finite) ? std::optional(inverse) : std::nullopt;
}

double distance_between(const VoxelMap& a, const VoxelMap& b, const Coords& shape) {
  VoxelMap difference = a;
  for (int row = 0; row < kAxes; ++row) {
    difference.offset[row] -= b.offset[row];
    for (int column = 0; column < kAxes; ++column) difference.matrix[row][column] -= b.matrix[row][column];
  }
  const Span span = span_of(difference, Box::whole(shape));
  double most = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) most = std::max({most, -span.low[axis], span.high[axis]});
  return most;
}

VoxelMap snapped(VoxelMap map, const Coords& shape) {
  for (int row = 0; row < shape.rank(); ++row) {
    // A coarse array's voxel is many of the stream's, and it is those that must not move.
    const double limit = kUnnoticed * std::min(1.0, std::abs(map.matrix[row][row]));
    // Eighths and the like are as common as whole numbers, and their ties must break the same way everywhere.
    const auto snap = [&](double& number, double reach) {
      for (const double parts : {1, 16}) {
        const double whole = std::nearbyint(number * parts) / parts + 0.0;
        if (std::abs(number - whole) * reach <= limit) number = whole;
      }
    };
    for (int column = 0; column < shape.rank(); ++column)
      snap(map.matrix[row][column], static_cast<double>(shape[column]));
    snap(map.offset[row], 1);
  }
  return map;
}

int64_t nearest_voxel(double position) { return floor_of(position + 0.5 + kTie); }

VoxelMap::Vector row_origin(const VoxelMap& map, const Box& row) {
  VoxelMap::Vector first{};
  for (int axis = 0; axis + 1 < row.rank(); ++axis) first[axis] = static_cast<double>(row.start[axis]);
  return map(first);
}

std::pair<int64_t, int64_t> run_within(const VoxelMap& map, const Box& row, const Box& extent) {
  const int last = row.rank() - 1;
  const VoxelMap::Vector origin = row_origin(map, row);
  int64_t from = 0;
  int64_t to = row.size[last];
  for (int axis = 0; axis <= last && from < to; ++axis) {
    const double step = map.matrix[axis][last];
    const auto crossing = [&](int64_t edge) {
      return first_where(row.size[last], [&](int64_t i) {
        return (nearest_voxel(origin[axis] + step * static_cast<double>(row.start[last] + i)) >= edge) == (step >= 0);
      });
    };
    from = std::max(from, crossing(step >= 0 ? extent.start[axis] : extent.end(axis)));
    to = std::min(to, crossing(step >= 0 ? extent.end(axis) : extent.start[axis]));
  }
  return {from, std::max(from, to)};
}

Box box_along_axes(const VoxelMap& map, const Box& box, const Box& extent) {
  Box within = box;
  for (int axis = 0; axis < box.rank(); ++axis) {
    const auto first_at = [&](int64_t voxel) {
      return first_where(box.size[axis], [&](int64_t i) {
        return nearest_voxel(map.offset[axis] + map.matrix[axis][axis] * static_cast<double>(box.start[axis] + i)) >=
               voxel;
      });
    };
    const int64_t first = first_at(extent.start[axis]);
    within.start[axis] += first;
    within.size[axis] = first_at(extent.end(axis)) - first;
  }
  return within;
}

Box box_within(const VoxelMap& map, const Box& box, const Box& extent) {
  const Box none{box.start, Coords::filled(box.rank(), 0)};
  if (map.is_diagonal()) return box_along_axes(map, box, extent);
  const std::optional<VoxelMap> back = inverse_of(map);
  if (!back || extent.empty()) return none;
  const Box around = intersect(box, box_under(*back, extent));
  if (around.empty()) return none;
  // It shrinks about its middle until it fits.
  constexpr int64_t kSteps = 256;
  const auto shrunk = [&](int64_t step) {
    Box inner = around;
    for (int axis = 0; axis < box.rank(); ++axis) {
      const int64_t cut = (around.size[axis] - 1) * step / kSteps;
      inner.start[axis] += ceil_div(cut, 2);
      inner.size[axis] -= cut;
    }
    return inner;
  };
  Box inner = shrunk(first_where(kSteps, [&](int64_t step) { return lies_within(map, shrunk(step), extent); }));
  if (!lies_within(map, inner, extent)) return none;
  widen(map, box, extent, inner);
  return inner;
}

}  // namespace patchfeed
