#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void read(NumberReader number, AugmentStep& step) {
  step.spacing = number("spacing", 2, 1e6).value_or(32);
  step.low = step.high = number("magnitude", 0, step.spacing).value_or(step.spacing / 4);
}

void move(const StepDraw& draw, const Window& window, Pose& pose) {
  if (!draw.applies()) return;
  const Coords axes = axes_of(draw.step, window);
  Elastic elastic{0, draw.step.spacing, draw.step.high, draw.words(0)[1], pose.in_finest(axes)};
  for (const int64_t axis : axes) elastic.axes |= 1U << axis;
  pose.warp.elastic = elastic;
}

}  // namespace

extern const StepType kElasticStep{.key = "elastic", .read = read, .move = move, .most_stretch = keeps_distances};

}  // namespace patchfeed
