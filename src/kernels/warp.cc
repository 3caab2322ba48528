#include "kernels/warp.h"

#include <limits>

namespace patchfeed {

bool Footprint::is_oblique(int axis) const {
  if (!map) return false;
  for (int other = 0; other < rank(); ++other) {
    if (other != axis && (map->matrix[axis][other] != 0 || map->matrix[other][axis] != 0)) return true;
  }
  return map->matrix[axis][axis] <= 0;
}

double Footprint::density(int axis) const {
  if (map) return is_oblique(axis) ? 1 : map->matrix[axis][axis];
  return static_cast<double>(stored[axis]) / static_cast<double>(shape[axis]);
}

double Footprint::in_store(int axis, double position) const {
  if (map) return is_oblique(axis) ? position : map->matrix[axis][axis] * position + map->offset[axis];
  if (stored[axis] == shape[axis]) return position;
  // Dividing last keeps a position that is halfway between two stored voxels exactly there.
  return (position + 0.5) * static_cast<double>(stored[axis]) / static_cast<double>(shape[axis]) - 0.5;
}

Box Footprint::readable() const {
  if (!map) return stored_under(region, shape, stored);
  Box shown = map->voxels;
  for (int axis = 0; axis < rank(); ++axis) {
    if (is_oblique(axis)) continue;
    const auto edge = [&](int64_t place) {
      return snapped_edge(in_store(axis, static_cast<double>(place) - 0.5) + 0.5);
    };
    // Where the region only ends with the subject, it hides nothing, and a larger source goes on.
    const int64_t end =
        region.end(axis) < shape[axis] ? static_cast<int64_t>(std::ceil(edge(region.end(axis)))) : shown.end(axis);
    if (region.start[axis] > 0) shown.start[axis] = static_cast<int64_t>(std::floor(edge(region.start[axis])));
    shown.size[axis] = end - shown.start[axis];
  }
  return intersect(shown, map->voxels);
}

StoredMap Footprint::as_map() const {
  if (map) return *map;
  StoredMap own{.voxels = Box::whole(stored)};
  own.from.fill(-std::numeric_limits<double>::infinity());
  own.to.fill(std::numeric_limits<double>::infinity());
  for (int axis = 0; axis < rank(); ++axis) {
    own.matrix[axis][axis] = density(axis);
    own.offset[axis] = in_store(axis, 0);
  }
  return own;
}

}  // namespace patchfeed
