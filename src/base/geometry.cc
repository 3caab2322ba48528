#include "base/geometry.h"

#include <algorithm>
#include <cmath>

namespace patchfeed {

std::vector<int> Geometry::axes_of(AxisKind kind) const {
  std::vector<int> numbers;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (axes[axis].kind == kind) numbers.push_back(axis);
  }
  return numbers;
}

bool Geometry::is_placed() const {
  return affine || std::ranges::any_of(axes_of(AxisKind::kSpace), [&](int axis) { return spacing[axis] > 0; });
}

std::vector<double> Geometry::spacing_without_channels() const {
  std::vector<double> steps;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis].kind != AxisKind::kChannel) steps.push_back(spacing[axis]);
  }
  return steps;
}

Affine Geometry::affine_or_spacing() const {
  if (affine) return *affine;
  const std::vector<int> space = axes_of(AxisKind::kSpace);
  Affine scaled{};
  for (size_t column = 0; column < 3; ++column) {
    const double step = column < space.size() ? spacing[space[space.size() - 1 - column]] : 0;
    scaled[column][column] = step > 0 ? step : 1;
  }
  return scaled;
}

Geometry Geometry::in_unit(double metres) const {
  Geometry scaled = *this;
  if (unit == 0 || unit == metres) return scaled;
  const double factor = unit / metres;
  const std::vector<int> space = axes_of(AxisKind::kSpace);
  for (const int axis : space) scaled.spacing[axis] *= factor;
  const auto rescale = [&](Affine& matrix) {
    for (auto& row : matrix) {
      for (size_t column = 0; column < space.size(); ++column) row[column] *= factor;
      row[3] *= factor;
    }
  };
  if (scaled.affine) rescale(*scaled.affine);
  if (scaled.other_affine) rescale(*scaled.other_affine);
  scaled.unit = metres;
  return scaled;
}

Geometry Geometry::with_channel_first() const {
  Geometry wider = *this;
  wider.axes.insert(wider.axes.begin(), {"c", AxisKind::kChannel});
  wider.spacing.insert(wider.spacing.begin(), 0);
  return wider;
}

double step_of(const Affine& affine, size_t column) {
  return std::hypot(affine[0][column], affine[1][column], affine[2][column]);
}

AlignedAxes aligned_axes(const Affine& affine, size_t columns) {
  AlignedAxes aligned{.world = {0, 1, 2}};
  std::array<size_t, 3> world = aligned.world;
  double best = 0;
  do {
    double fit = 0;
    for (size_t i = 0; i < columns; ++i) fit += std::abs(affine[world[i]][i]) / step_of(affine, i);
    if (fit > best) aligned.world = world;
    best = std::max(best, fit);
  } while (std::next_permutation(world.begin(), world.begin() + static_cast<ptrdiff_t>(columns)));
  for (size_t i = 0; i < columns; ++i) aligned.step[i] = std::copysign(step_of(affine, i), affine[aligned.world[i]][i]);
  aligned.is_exact = best > static_cast<double>(columns) - 1e-10;
  return aligned;
}

}  // namespace patchfeed
