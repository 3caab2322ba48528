#pragma once

#include <array>

#include "kernels/warp.h"

namespace patchfeed {

// Which voxels lie under a slanted tile of outputs. They are often a quarter of the box around it. Only the last
// three axes are told apart. The default covers everything.
class Cover {
 public:
  Cover() = default;
  // The places middle + sum of t * half_edges[i], for every t from -1 to 1, and all within `slack` of those.
  Cover(int rank, const Point& middle, const Matrix& half_edges, const Point& slack);

  // Visits disjoint parts of `box` that hold all its covered voxels. It may have further axes in front.
  void for_each_part(const Box& box, FunctionRef<void(const Box&)> visit) const;
  // The same in runs of planes whose rows are whole, or in one run if it has no planes. `visit` returns false to have
  // all the rest at once.
  void for_each_slab(const Box& box, FunctionRef<bool(const Box&)> visit) const;

 private:
  using Triple = std::array<double, 3>;
  // What lies between two parallel planes: |normal . (place - middle)| <= half_width.
  struct Slab {
    Triple normal{};
    double half_width = 0;
  };
  // False if nothing is left.
  bool trim(Box& box, int axis) const;

  Triple middle_{};
  int count_ = 0;
  std::array<Slab, 12> slabs_{};
};

}  // namespace patchfeed
