#pragma once

#include "base/box.h"

namespace patchfeed {

// The voxels first + i * stride, for every i below `count`, ranked in C order.
struct Lattice {
  Coords first;
  Coords count;
  Coords stride;

  static Lattice over(const Box& box) { return {box.start, box.size, Coords::filled(box.rank(), 1)}; }

  [[nodiscard]] int64_t size() const { return count.product(); }
  [[nodiscard]] Coords at(int64_t rank) const {
    Coords voxel = unravel(rank, count);
    for (int axis = 0; axis < voxel.rank(); ++axis) voxel[axis] = first[axis] + voxel[axis] * stride[axis];
    return voxel;
  }
  // The points that lie in a box of voxels, as a box of indices. It may be empty.
  [[nodiscard]] Box points_in(const Box& voxels) const {
    Box points = voxels;
    for (int axis = 0; axis < voxels.rank(); ++axis) {
      points.start[axis] = ceil_div(voxels.start[axis] - first[axis], stride[axis]);
      points.size[axis] = ceil_div(voxels.end(axis) - first[axis], stride[axis]) - points.start[axis];
    }
    return intersect(points, Box::whole(count));
  }
  // The rank of the point with these indices.
  [[nodiscard]] int64_t rank_of(const Coords& point) const {
    int64_t rank = 0;
    for (int axis = 0; axis < point.rank(); ++axis) rank = rank * count[axis] + point[axis];
    return rank;
  }
};

// Visits the boxes that make up `box` less `hole`, which may have rank 0: for each axis in turn, what is left before
// the hole and then after it.
inline void for_each_box_around(Box box, const Box& hole, FunctionRef<void(const Box&)> visit) {
  const Box inner = hole.rank() == 0 ? hole : intersect(box, hole);
  if (inner.rank() == 0 || inner.empty()) return visit(box);
  for (int axis = 0; axis < box.rank(); ++axis) {
    Box before = box;
    before.size[axis] = inner.start[axis] - box.start[axis];
    Box after = box;
    after.start[axis] = inner.end(axis);
    after.size[axis] = box.end(axis) - inner.end(axis);
    if (!before.empty()) visit(before);
    if (!after.empty()) visit(after);
    box.start[axis] = inner.start[axis];
    box.size[axis] = inner.size[axis];
  }
}

}  // namespace patchfeed
