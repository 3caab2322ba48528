#pragma once

#include <array>

namespace patchfeed {

// An affine map between the indices of two grids of up to four axes: to[a] = offset[a] + the sum of matrix[a][b] *
// from[b]. Whole numbers are the middles of voxels. Axes beyond the grids' rank keep the identity.
struct VoxelMap {
  static constexpr int kAxes = 4;
  using Vector = std::array<double, kAxes>;

  std::array<Vector, kAxes> matrix{{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}, {0, 0, 0, 1}}};
  Vector offset{};

  [[nodiscard]] Vector operator()(const Vector& from) const {
    Vector to = offset;
    for (int row = 0; row < kAxes; ++row) {
      for (int column = 0; column < kAxes; ++column) to[row] += matrix[row][column] * from[column];
    }
    return to;
  }

  // The map that applies `first`, and then this one.
  [[nodiscard]] VoxelMap after(const VoxelMap& first) const {
    VoxelMap both{{}, (*this)(first.offset)};
    for (int row = 0; row < kAxes; ++row) {
      for (int column = 0; column < kAxes; ++column) {
        for (int i = 0; i < kAxes; ++i) both.matrix[row][column] += matrix[row][i] * first.matrix[i][column];
      }
    }
    return both;
  }

  // Each axis depends on its namesake alone.
  [[nodiscard]] bool is_diagonal() const {
    for (int row = 0; row < kAxes; ++row) {
      for (int column = 0; column < kAxes; ++column) {
        if (row != column && matrix[row][column] != 0) return false;
      }
    }
    return true;
  }
};

}  // namespace patchfeed
