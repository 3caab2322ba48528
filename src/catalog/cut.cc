#include "catalog/cut.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace patchfeed {
namespace {

constexpr double kMostVoxels = 0x1p40;
constexpr double kMostShift = 1000;

Box box_in(const std::vector<int64_t>& columns, const Box& otherwise, std::span<const double> numbers,
           std::string_view key, const std::string& name) {
  if (columns.empty()) return otherwise;
  const int rank = otherwise.rank();
  if (std::ssize(columns) != int64_t{2} * rank && (key != "stored" || std::ssize(columns) != int64_t{3} * rank)) {
    fail(ErrorCode::kSpec, "crop.{}: has {} columns, but {} has {} spatial axes; give each a low and a high one", key,
         columns.size(), name, rank);
  }
  const auto is_index = [](double value) { return std::abs(value) < kMostVoxels && value == std::floor(value); };
  Box box;
  for (int axis = 0; axis < rank; ++axis) {
    const double low = numbers[columns[axis]];
    const double high = numbers[columns[rank + axis]];
    if (!is_index(low) || !is_index(high) || low >= high) {
      fail(ErrorCode::kData,
           "{}: its crop.{} runs from {} to {} on axis {}; give its row whole numbers, low below high", name, key, low,
           high, axis);
    }
    box.start.push_back(static_cast<int64_t>(low));
    box.size.push_back(static_cast<int64_t>(high - low));
  }
  return box;
}

void require_voxels(const Box& box, const Coords& shape, std::string_view key, const std::string& name) {
  if (!box.empty()) return;
  fail(ErrorCode::kData, "{}: its crop.{} holds none of its {} voxels; correct its row of the manifest", name, key,
       shape_text(shape));
}

// As in MONAI, voxels within 0.001 of the wanted length are kept. The share guards lengths that are that small.
bool keeps_voxels(const UncutAxis& axis) {
  return axis.wanted == 0 || std::abs(axis.wanted - axis.voxel) <= std::min(0.001, 0.01 * axis.wanted);
}

// What the third column of an axis in crop.stored adds to the places of its new voxels.
double shift_in(const CutSpec& spec, std::span<const double> numbers, int axis, int rank, const std::string& name) {
  if (std::ssize(spec.stored) < int64_t{3} * rank) return 0;
  const double shift = numbers[spec.stored[2 * rank + axis]];
  if (std::abs(shift) < kMostShift) return shift;
  fail(ErrorCode::kData, "{}: its crop.stored shifts axis {} by {}; give its row a few voxels at most", name, axis,
       shift);
}

struct Steps {
  double count = 0;
  double step = 1;
  double first = 0;
};

Steps steps_over(int64_t voxels, const UncutAxis& axis, Anchor anchor) {
  const auto length = static_cast<double>(voxels);
  if (anchor == Anchor::kExtent && axis.wanted > 0) {
    const double count = std::max(1.0, std::nearbyint(length * axis.voxel / axis.wanted));
    return {count, length / count, (length / count - 1) / 2};
  }
  if (keeps_voxels(axis)) return {length};
  const double count = std::nearbyint((length - 1) * (axis.voxel / axis.wanted) + 1);
  const double step = axis.wanted / axis.voxel;
  return {count, step, anchor == Anchor::kFirstStored && axis.is_reversed ? length - 1 - (count - 1) * step : 0};
}

}  // namespace

std::pair<Cut, Coords> cut_for(const CutSpec& spec, std::span<const UncutAxis> axes, std::span<const double> numbers,
                               const std::string& name) {
  Coords stored;
  for (const UncutAxis& axis : axes) stored.push_back(axis.length);
  Cut cut{.kept = intersect(Box::whole(stored), box_in(spec.stored, Box::whole(stored), numbers, "stored", name))};
  require_voxels(cut.kept, stored, "stored", name);
  Coords shape;
  for (int axis = 0; axis < stored.rank(); ++axis) {
    const Steps steps = steps_over(cut.kept.size[axis], axes[axis], spec.anchor);
    // The caller has refused a spacing that gives more.
    shape.push_back(static_cast<int64_t>(std::min(steps.count, kMostVoxels)));
    cut.map.matrix[axis][axis] = steps.step;
    cut.map.offset[axis] = static_cast<double>(cut.kept.start[axis]) + steps.first;
    cut.map.offset[axis] += shift_in(spec, numbers, axis, stored.rank(), name);
  }
  cut.covered = intersect(Box::whole(shape), box_in(spec.resampled, Box::whole(shape), numbers, "resampled", name));
  require_voxels(cut.covered, shape, "resampled", name);
  const Box padded = box_in(spec.padded, cut.covered, numbers, "padded", name);
  cut.covered = intersect(cut.covered, padded);
  require_voxels(cut.covered, shape, "padded", name);
  for (int axis = 0; axis < stored.rank(); ++axis) {
    cut.covered.start[axis] -= padded.start[axis];
    cut.map.offset[axis] += static_cast<double>(padded.start[axis]) * cut.map.matrix[axis][axis];
  }
  return {cut, padded.size};
}

GridMap grid_under(const VoxelMap& onto, const Coords& own_shape) {
  GridMap grid{own_shape};
  for (int own = 0; own < own_shape.rank(); ++own) {
    for (int axis = 0; axis < own_shape.rank(); ++axis) {
      if (onto.matrix[own][axis] == 0) continue;
      grid.source_axis[axis] = own;
      grid.scale[axis] = onto.matrix[own][axis];
      grid.offset[axis] = onto.offset[own];
    }
  }
  return grid;
}

}  // namespace patchfeed
