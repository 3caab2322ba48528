#include <utility>

#include "base/error.h"
#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

Coords plane_of(const AugmentStep& step, const Window& window) {
  const Coords axes = axes_of(step, window);
  return step.axes == 0 && axes.rank() > 2 ? Coords{*(axes.end() - 2), *(axes.end() - 1)} : axes;
}

void check(const AugmentStep& step, const Window& window) {
  const Coords axes = plane_of(step, window);
  if (axes.rank() == 2 && window.size[static_cast<int>(axes[0])] == window.size[static_cast<int>(axes[1])]) return;
  fail(ErrorCode::kSpec, "augment.rot90.axes: give two axes on which the window, {}, has the same length",
       shape_text(window.size));
}

// Voxels turn as they are, so their lengths change places.
void move(const StepDraw& draw, const Window& window, Pose& pose) {
  const Coords axes = plane_of(draw.step, window);
  if (axes.rank() != 2 || !(draw.step.all || draw.applies())) return;
  const int64_t turns = draw.step.all ? draw.outcome % 4 : 1 + below(draw.words(0)[1], 3);
  pose.turn(axes[0], axes[1], 90 * static_cast<double>(turns), 1);
  if (turns % 2 == 0) return;
  std::swap(pose.voxel[axes[0]], pose.voxel[axes[1]]);
  std::swap(pose.along[axes[0]], pose.along[axes[1]]);
}

int64_t outcomes(const AugmentStep& /*step*/, const Window& /*window*/) { return 4; }

}  // namespace

extern const StepType kRot90Step{.key = "rot90", .check = check, .move = move, .outcomes = outcomes};

}  // namespace patchfeed
