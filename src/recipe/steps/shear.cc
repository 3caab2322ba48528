#include <algorithm>

#include "base/error.h"
#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void check(const AugmentStep& step, const Window& window) {
  if (step.axes == 0 || axes_of(step, window).rank() >= 2) return;
  fail(ErrorCode::kSpec, "augment.shear.axes: one axis is no plane; give two or more");
}

// Each axis slides along each other one in turn, so that volumes are kept.
void move(const StepDraw& draw, const Window& window, Pose& pose) {
  if (!draw.applies()) return;
  const Coords axes = axes_of(draw.step, window);
  int64_t pair = 0;
  for (const int64_t moved : axes) {
    for (const int64_t along : axes) {
      if (moved == along) continue;
      const double slope = draw.between(draw.words(++pair)[1]) * pose.ratio(along, moved);
      for (Point& row : pose.warp.matrix) row[along] += slope * row[moved];
    }
  }
}

double most_stretch(const AugmentStep& step) { return 1 + 3 * std::max(-step.low, step.high); }

}  // namespace

extern const StepType kShearStep{
    .key = "shear", .range = {"slope", -0.1, 0.1, -1, 1}, .check = check, .move = move, .most_stretch = most_stretch};

}  // namespace patchfeed
