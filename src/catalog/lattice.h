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
};

}  // namespace patchfeed
