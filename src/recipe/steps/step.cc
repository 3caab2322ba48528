#include "recipe/steps/step.h"

#include <tuple>

#include "kernels/portable_math.h"

namespace patchfeed {

bool AugmentStep::is_spatial() const { return type->move != nullptr; }
bool AugmentStep::interpolates() const { return type->most_stretch != nullptr; }
bool AugmentStep::changes_color() const { return type->recolor != nullptr; }
bool AugmentStep::changes_labels() const { return type->relabel != nullptr; }

Point Pose::in_finest(const Coords& axes) const {
  Point voxels{1, 1, 1, 1};
  for (const int64_t axis : axes) {
    for (const int64_t other : axes) voxels[axis] = std::min(voxels[axis], ratio(other, axis));
  }
  return voxels;
}

void Pose::stretch(int64_t axis, double factor) {
  for (Point& row : warp.matrix) row[axis] *= factor;
}

void Pose::turn(int64_t first, int64_t second, double degrees, double ratio) {
  const auto [cosine, sine] = cosine_and_sine(degrees);
  for (Point& row : warp.matrix) {
    std::tie(row[first], row[second]) =
        std::pair(row[first] * cosine - row[second] * sine * ratio, row[first] * sine / ratio + row[second] * cosine);
  }
}

double either_side_of_one(const AugmentStep& step, const RandomWords& words) {
  const auto between = [&](double low, double high) { return low + (high - low) * unit(words[1]); };
  if (step.low >= 1 || step.high <= 1) return between(step.low, step.high);
  return unit(words[2]) < 0.5 ? between(step.low, 1) : between(1, step.high);
}

Coords axes_of(const AugmentStep& step, const Window& window) {
  Coords axes;
  for (int axis = 0; axis < window.size.rank(); ++axis) {
    const bool is_usual = window.size[axis] > 1 && (window.time_axes >> axis & 1U) == 0;
    if (step.axes != 0 ? (step.axes >> axis & 1U) != 0 : is_usual) axes.push_back(axis);
  }
  return axes;
}

}  // namespace patchfeed
