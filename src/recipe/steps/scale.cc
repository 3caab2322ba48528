#include <algorithm>

#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void move(const StepDraw& draw, const Window& window, Pose& pose) {
  if (!draw.applies()) return;
  for (const int64_t axis : axes_of(draw.step, window)) {
    pose.stretch(axis, draw.between(draw.words(draw.step.per_axis ? 1 + axis : 0)[1]));
  }
}

double most_stretch(const AugmentStep& step) { return std::max(1.0, step.high); }

}  // namespace

extern const StepType kScaleStep{
    .key = "scale", .range = {"factor", 0.7, 1.4, 0.0625, 16}, .move = move, .most_stretch = most_stretch};

}  // namespace patchfeed
