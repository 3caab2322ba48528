#include <algorithm>

#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void move(const StepDraw& draw, const Window& window, Pose& pose) {
  // Outcomes are counted before the data says which axes are time.
  const Coords axes = axes_of(draw.step, {window.size});
  const Coords allowed = axes_of(draw.step, window);
  for (int i = 0; i < axes.rank(); ++i) {
    const bool is_drawn =
        draw.step.all ? (draw.outcome >> i & 1) != 0 : unit(draw.words(1 + axes[i])[0]) < draw.step.probability;
    if (!is_drawn || std::ranges::count(allowed, axes[i]) == 0) continue;
    pose.stretch(axes[i], -1);
    pose.flipped ^= 1U << pose.along[axes[i]];
  }
}

int64_t outcomes(const AugmentStep& step, const Window& window) { return 1 << axes_of(step, {window.size}).rank(); }

}  // namespace

extern const StepType kFlipStep{.key = "flip", .probability = 0.5, .move = move, .outcomes = outcomes};

}  // namespace patchfeed
