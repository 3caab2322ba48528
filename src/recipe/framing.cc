#include "recipe/framing.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "kernels/displacement.h"

namespace patchfeed {
namespace {

// From a box's centre voxel to its middle.
double to_middle(int64_t length) { return length % 2 == 0 ? -0.5 : 0; }

bool keeps_to_voxels(const Warp& warp) {
  const auto is_whole = [](double weight) { return weight == 0 || std::abs(weight) == 1; };
  return !warp.elastic &&
         std::ranges::all_of(warp.matrix, [&](const Point& row) { return std::ranges::all_of(row, is_whole); });
}

// The stream's axis that most nearly follows the world's x.
int left_right_axis(const Subject& subject) {
  const int rank = subject.shape.rank();
  int best = rank - 1;
  double most = 0;
  for (int axis = 0; axis < rank; ++axis) {
    const auto square = [&](int row) {
      return subject.to_world.matrix[row][axis] * subject.to_world.matrix[row][axis];
    };
    double length = 0;
    for (int row = 0; row < rank; ++row) length += square(row);
    if (square(0) > most * length) std::tie(best, most) = std::pair(axis, square(0) / length);
  }
  return best;
}

}  // namespace

Window window_of(const SamplerSpec& sampler, const Subject& subject) {
  Window window{sampler.window.rank() == 0 ? subject.region.size : sampler.window, subject.voxel, subject.time_axes};
  for (int axis = 0; axis < kMaxSpatialRank; ++axis) {
    if ((subject.time_axes >> axis & 1U) != 0) window.voxel[axis] = 0;
  }
  return window;
}

Framing::Framing(const CatalogSpec& catalog, const SamplerSpec& sampler, const Field& field, const Sample& sample,
                 const Augmentation& augmentation)
    : window(window_of(sampler, *sample.opened)) {
  const Subject& subject = *sample.opened;
  footprint.region = region_of(catalog, subject, field.spec.source);
  footprint.shape = footprint.stored = field.is_companion ? footprint.region.size : subject.shape;
  footprint.pad = field.spec.pad;
  footprint.size = field.is_whole() ? footprint.region.size : field.spec.size;
  const int rank = footprint.rank();
  const Coords center = field.is_whole() ? center_of(footprint.region) : sample.center;
  if (const Coords& crop = field.spec.crop; crop.rank() > 0) {
    Box kept{center, crop};
    for (int axis = 0; axis < rank; ++axis) kept.start[axis] -= crop[axis] / 2;
    footprint.region = intersect(footprint.region, kept);
  }
  const Pose pose = field.is_companion ? Pose() : augmentation.pose(window);
  footprint.warp = pose.warp;
  swaps_sides = pose.flipped != 0 && (pose.flipped >> left_right_axis(subject) & 1U) != 0;
  is_mirrored = swaps_sides && !field.mirrored_remap.empty();

  const bool holds_center = sampler.traits().draws_voxels;
  const Point drift = holds_center ? displacement_at_pivot(footprint.warp, rank) : Point{};
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t length = footprint.size[axis];
    double to_pivot = holds_center ? 0 : to_middle(field.is_whole() ? length : window.size[axis]);
    double to_own_middle = to_middle(length);
    // The crop's middle is then half a voxel from the field's. Only a sample that is interpolated anyway can lie on it.
    if (const Coords& crop = field.spec.crop; !holds_center && crop.rank() > 0 && (crop[axis] - length) % 2 != 0) {
      to_own_middle = to_pivot = to_middle(keeps_to_voxels(pose.warp) ? length : crop[axis]);
    }
    to_stream.offset[axis] = static_cast<double>(center[axis]) + to_pivot + pose.shift[axis];
    footprint.pivot[axis] = to_stream.offset[axis] - drift[axis];
    footprint.step[axis] = field.spec.scale.empty() || length == 1 ? 1 : field.spec.scale[axis];
    footprint.first[axis] = to_own_middle - to_pivot - footprint.step[axis] * static_cast<double>(length - 1) / 2;
    steps[pose.along[axis]] = footprint.step[axis];
  }
  for (int axis = 0; axis < rank; ++axis) {
    for (int from = 0; from < rank; ++from) {
      to_stream.matrix[axis][from] = pose.warp.matrix[axis][from] * footprint.step[from];
      to_stream.offset[axis] += pose.warp.matrix[axis][from] * footprint.first[from];
    }
  }
}

}  // namespace patchfeed
