#include "recipe/outputs/patch_projection.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/random.h"
#include "kernels/displacement.h"

namespace patchfeed {
namespace {

// In voxels.
constexpr double kRounding = 1e-6;
constexpr double kAccuracy = 1e-4;

Span empty_span() {
  Span span;
  span.low.fill(std::numeric_limits<double>::infinity());
  span.high.fill(-std::numeric_limits<double>::infinity());
  return span;
}

void include(Span& span, const Point& point) {
  for (int axis = 0; axis < kMaxSpatialRank; ++axis) {
    span.low[axis] = std::min(span.low[axis], point[axis]);
    span.high[axis] = std::max(span.high[axis], point[axis]);
  }
}

bool contains(const Span& span, const Point& point, int rank) {
  for (int axis = 0; axis < rank; ++axis) {
    if (!(point[axis] >= span.low[axis] - kRounding && point[axis] <= span.high[axis] + kRounding)) return false;
  }
  return true;
}

Point turned(const VoxelMap& map, const Point& vector) { return VoxelMap{map.matrix, {}}(vector); }

Point difference(Point a, const Point& b) {
  for (int axis = 0; axis < kMaxSpatialRank; ++axis) a[axis] -= b[axis];
  return a;
}

double length(const Point& vector) {
  double squares = 0;
  for (const double part : vector) squares += part * part;
  return std::sqrt(squares);
}

// The low or the high end on each axis, as the bits of `sides` say.
Point corner_of(const Span& span, unsigned sides, int rank) {
  Point corner{};
  for (int axis = 0; axis < rank; ++axis) corner[axis] = (sides >> axis & 1U) != 0 ? span.high[axis] : span.low[axis];
  return corner;
}

// Adds the corners of what `bounds` leaves of the image of the cube [-1, 1]. Each lies on `rank` planes, among the
// cube's faces and those of the bounds, so it tries every choice of them.
void include_corners(Span& hull, const VoxelMap& image, const Span& bounds, int rank) {
  const Span cube{{-1, -1, -1, -1}, {1, 1, 1, 1}};
  for (unsigned choice = 0; choice < 1U << 2 * rank; ++choice) {
    if (std::popcount(choice) != rank) continue;
    VoxelMap planes;
    Span levels;
    for (int plane = 0, row = 0; plane < 2 * rank; ++plane) {
      if ((choice >> plane & 1U) == 0) continue;
      const bool is_face = plane < rank;
      const int axis = plane % rank;
      planes.matrix[row] = is_face ? kIdentity[axis] : image.matrix[axis];
      levels.low[row] = is_face ? -1 : bounds.low[axis] - image.offset[axis];
      levels.high[row++] = is_face ? 1 : bounds.high[axis] - image.offset[axis];
    }
    const std::optional<VoxelMap> solve = inverse_of(planes);
    for (unsigned sides = 0; solve && sides < 1U << rank; ++sides) {
      const Point in_cube = (*solve)(corner_of(levels, sides, rank));
      if (contains(cube, in_cube, rank) && contains(bounds, image(in_cube), rank)) include(hull, image(in_cube));
    }
  }
}

void include_image(Span& hull, const VoxelMap& image, const Span& bounds, int rank) {
  const Span around = span_of(image, Box::whole(Coords::filled(rank, 1)), 1);
  for (int axis = 0; axis < rank; ++axis) {
    if (around.low[axis] >= bounds.high[axis] - kRounding || around.high[axis] <= bounds.low[axis] + kRounding) return;
  }
  if (!contains(bounds, around.low, rank) || !contains(bounds, around.high, rank)) {
    return include_corners(hull, image, bounds, rank);
  }
  include(hull, around.low);
  include(hull, around.high);
}

}  // namespace

PatchProjection::PatchProjection(const Framing& framing) : footprint_(framing.footprint), rank_(footprint_.rank()) {
  VoxelMap to_stream = framing.to_stream;
  to_stream.offset = VoxelMap{footprint_.warp.matrix, footprint_.pivot}(footprint_.first);
  // Shears can flatten a patch, which then shows nothing whole.
  const std::optional<VoxelMap> inverse = inverse_of(to_stream);
  to_patch_ = inverse.value_or(VoxelMap());
  const std::optional<Elastic>& elastic = footprint_.warp.elastic;
  for (int axis = 0; axis < rank_; ++axis) {
    patch_.low[axis] = -0.5;
    patch_.high[axis] = static_cast<double>(footprint_.size[axis]) - 0.5;
    if (!elastic || (elastic->axes >> axis & 1U) == 0) continue;
    reach_[axis] = elastic->magnitude * elastic->voxels[axis] / footprint_.step[axis];
  }
  // A voxel to spare keeps this from cutting anything that shows.
  seen_ = inverse ? span_of(to_stream, Box::whole(footprint_.size), 1.5 + std::ranges::max(reach_)) : empty_span();
  for (int axis = 0; axis < rank_; ++axis) {
    seen_.low[axis] = std::max(seen_.low[axis], static_cast<double>(footprint_.region.start[axis]) - 0.5);
    seen_.high[axis] = std::min(seen_.high[axis], static_cast<double>(footprint_.region.end(axis)) - 0.5);
  }
}

std::optional<Span> PatchProjection::clipped(const Span& box) const {
  Span part;
  for (int axis = 0; axis < rank_; ++axis) {
    part.low[axis] = std::max(box.low[axis], seen_.low[axis]);
    part.high[axis] = std::min(box.high[axis], seen_.high[axis]);
    if (part.low[axis] > part.high[axis]) return std::nullopt;
  }
  return part;
}

Point PatchProjection::unwarped(const Point& index) const {
  Point offset{};
  for (int axis = 0; axis < rank_; ++axis) offset[axis] = footprint_.first[axis] + index[axis] * footprint_.step[axis];
  return VoxelMap{to_patch_.matrix, index}(displacement_at(footprint_.warp, rank_, offset));
}

VoxelMap PatchProjection::inverse_slopes(const Point& index) const {
  constexpr double kNudge = 1.0 / 1024;
  const Point here = unwarped(index);
  VoxelMap slopes;
  for (int from = 0; from < rank_; ++from) {
    Point nudged = index;
    nudged[from] += kNudge;
    const Point change = difference(unwarped(nudged), here);
    for (int axis = 0; axis < rank_; ++axis) slopes.matrix[axis][from] = change[axis] / kNudge;
  }
  return inverse_of(slopes).value_or(VoxelMap());
}

// Newton's method. It can stall where the warp folds, and then starts again elsewhere within the warp's reach.
Point PatchProjection::warped(const Point& plain) const {
  constexpr int kStarts = 64;
  constexpr int kSteps = 12;
  if (!footprint_.warp.elastic) return plain;
  Point best = plain;
  double least = std::numeric_limits<double>::infinity();
  for (int start = 0; start < kStarts; ++start) {
    Point index = difference(plain, difference(unwarped(plain), plain));
    for (int axis = 0; start > 0 && axis < rank_; ++axis) {
      index[axis] = plain[axis] + reach_[axis] * (unit(nth_word(start, axis)) - 0.5);
    }
    for (int step = 0; step < kSteps; ++step) {
      const Point miss = difference(unwarped(index), plain);
      if (length(miss) < kAccuracy) return index;
      if (length(miss) < least) best = index;
      least = std::min(least, length(miss));
      index = difference(index, turned(inverse_slopes(index), miss));
      for (int axis = 0; axis < rank_; ++axis) {
        index[axis] = std::clamp(index[axis], plain[axis] - reach_[axis], plain[axis] + reach_[axis]);
      }
    }
  }
  return best;
}

std::optional<Point> PatchProjection::of_point(const Point& place) const {
  if (!may_show({place, place})) return std::nullopt;
  const Point index = warped(to_patch_(place));
  for (int axis = 0; axis < rank_; ++axis) {
    // One between two voxels is in the second, so that it is in one of two patches side by side.
    if (index[axis] < patch_.low[axis] - kRounding || index[axis] >= patch_.high[axis] - kRounding) return std::nullopt;
  }
  return index;
}

VoxelMap PatchProjection::image_of(const Point& middle, const Point& half) const {
  VoxelMap cell{.offset = middle};
  for (int axis = 0; axis < rank_; ++axis) cell.matrix[axis][axis] = half[axis];
  const VoxelMap plain = to_patch_.after(cell);
  if (!footprint_.warp.elastic) return plain;
  const Point index = warped(plain.offset);
  VoxelMap bend = inverse_slopes(index);
  // Beside a fold the slopes grow without bound, and hold for no distance.
  constexpr double kMostStretch = 4;
  for (int axis = 0; axis < rank_; ++axis) {
    const double stretch = length(bend.matrix[axis]) / kMostStretch;
    for (int from = 0; stretch > 1 && from < rank_; ++from) bend.matrix[axis][from] /= stretch;
  }
  return {bend.after(plain).matrix, index};
}

std::optional<Span> PatchProjection::of_box(const Span& box) const {
  constexpr double kCellsInASpacing = 4;
  constexpr double kMostCells = 16;
  const std::optional<Span> part = clipped(box);
  if (!part) return std::nullopt;
  const std::optional<Elastic>& elastic = footprint_.warp.elastic;
  Coords cells = Coords::filled(rank_, 1);
  Point half{};
  for (int axis = 0; axis < rank_; ++axis) {
    const double extent = part->high[axis] - part->low[axis];
    if (extent <= kRounding) return std::nullopt;
    double spacings = 0;  // that the box's edge on this axis crosses
    for (int to = 0; elastic && to < rank_; ++to) {
      if (reach_[to] == 0) continue;
      spacings = std::max(spacings, std::abs(to_patch_.matrix[to][axis]) * extent * footprint_.step[to] /
                                        (elastic->spacing * elastic->voxels[to]));
    }
    cells[axis] = static_cast<int64_t>(std::clamp(std::ceil(spacings * kCellsInASpacing), 1.0, kMostCells));
    half[axis] = extent / static_cast<double>(2 * cells[axis]);
  }
  Span hull = empty_span();
  for_each_tile(Box::whole(cells), Coords::filled(rank_, 1), [&](const Box& cell) {
    Point middle = part->low;
    for (int axis = 0; axis < rank_; ++axis) middle[axis] += half[axis] * static_cast<double>(2 * cell.start[axis] + 1);
    include_image(hull, image_of(middle, half), patch_, rank_);
  });
  for (int axis = 0; axis < rank_; ++axis) {
    hull.low[axis] = std::max(hull.low[axis], patch_.low[axis]);
    hull.high[axis] = std::min(hull.high[axis], patch_.high[axis]);
    // Headers round their places, so a box that ends at the patch's edge may seem to pass it.
    if (hull.high[axis] - hull.low[axis] < kAccuracy) return std::nullopt;
  }
  return hull;
}

}  // namespace patchfeed
