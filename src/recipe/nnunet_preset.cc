#include "recipe/nnunet_preset.h"

#include <algorithm>

namespace patchfeed {
namespace {

// nnU-Net puts the axis with the thickest voxels first, and else leaves the order as it is.
int thickest_of(const Coords& axes, const Window& window) {
  // `spacing` rounds a shape, which leaves voxels that were meant to be cubes a little uneven.
  constexpr double kClearly = 1.1;
  int64_t thickest = axes[0];
  for (const int64_t axis : axes) {
    if (window.voxel[thickest] > 0 && window.voxel[axis] > kClearly * window.voxel[thickest]) thickest = axis;
  }
  return static_cast<int>(thickest);
}

}  // namespace

AugmentSpec nnunet_steps() {
  AugmentSpec steps;
  const auto add = [&](std::string_view key, double probability) -> AugmentStep& {
    AugmentStep& step = steps.emplace_back(default_step(key));
    step.probability = probability;
    return step;
  };
  add("rotate", 0.2).of_nnunet = true;
  add("scale", 0.2).of_nnunet = true;
  add("noise", 0.1);
  add("blur", 0.2).channel_probability = 0.5;
  add("brightness", 0.15);
  add("contrast", 0.15);
  add("low_resolution", 0.25).channel_probability = 0.5;
  steps.back().of_nnunet = true;
  add("gamma", 0.1).inverted = true;
  add("gamma", 0.3);
  add("flip", 0.5);
  return steps;
}

AugmentStep suited_to(const Window& window, AugmentStep step) {
  const Coords axes = axes_of(step, window);
  Coords lengths;
  for (const int64_t axis : axes) lengths.push_back(window.size[static_cast<int>(axis)]);
  double degrees = 0;
  if (axes.rank() == 2) {
    degrees = 2 * std::ranges::max(lengths) > 3 * std::ranges::min(lengths) ? 15 : 180;
  } else if (axes.rank() == 3) {
    const int thickest = thickest_of(axes, window);
    if (std::ranges::max(lengths) <= 3 * window.size[thickest]) return step;
    for (const int64_t axis : axes) step.axes |= axis == thickest ? 0 : 1U << axis;
    degrees = 180;
  }
  if (degrees == 0 || step.type->key != "rotate") return step;
  step.low = -degrees;
  step.high = degrees;
  return step;
}

}  // namespace patchfeed
