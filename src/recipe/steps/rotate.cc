#include "base/error.h"
#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void check(const AugmentStep& step, const Window& window) {
  if (step.axes == 0 || axes_of(step, window).rank() >= 2) return;
  fail(ErrorCode::kSpec, "augment.rotate.axes: one axis is no plane; give the two that turn into each other");
}

void move(const StepDraw& draw, const Window& window, Pose& pose) {
  if (!draw.applies()) return;
  const Coords axes = axes_of(draw.step, window);
  int64_t plane = 0;
  for (int first = 0; first < axes.rank(); ++first) {
    for (int second = first + 1; second < axes.rank(); ++second) {
      pose.turn(axes[first], axes[second], draw.between(draw.words(++plane)[1]), pose.ratio(axes[first], axes[second]));
    }
  }
}

}  // namespace

extern const StepType kRotateStep{.key = "rotate",
                                  .range = {"degrees", -30, 30, -360, 360},
                                  .check = check,
                                  .move = move,
                                  .most_stretch = keeps_distances};

}  // namespace patchfeed
