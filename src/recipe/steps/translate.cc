#include <cmath>

#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

// By whole voxels, so that it blurs nothing.
void move(const StepDraw& draw, const Window& window, Pose& pose) {
  if (!draw.applies()) return;
  const Coords axes = axes_of(draw.step, window);
  const Point voxels = pose.in_finest(axes);
  for (const int64_t axis : axes) {
    const double distance = std::floor(draw.between(draw.words(1 + axis)[1]) * voxels[axis] + 0.5);
    for (int row = 0; row < window.size.rank(); ++row) pose.shift[row] -= pose.warp.matrix[row][axis] * distance;
  }
}

}  // namespace

extern const StepType kTranslateStep{
    .key = "translate", .range = {"voxels", -8, 8, -1e6, 1e6}, .move = move, .most_stretch = keeps_distances};

}  // namespace patchfeed
