#include "kernels/intensity.h"
#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void change(const AugmentStep& step, const DrawnChannel& channel) {
  Point sigmas{};
  for (int axis = 0; axis < channel.shape.rank(); ++axis) {
    if (step.axes != 0 && (step.axes >> axis & 1U) == 0) continue;
    const double own = step.low + (step.high - step.low) * unit(nth_word(channel.words[3], axis));
    sigmas[axis] = step.per_axis ? own : channel.parameter;
  }
  blur(channel.values, channel.shape, sigmas, channel.spare);
}

}  // namespace

extern const StepType kBlurStep{
    .key = "blur", .range = {"sigma", 0.5, 1, 0, kMaxBlurSigma}, .change = change, .filters = true};

}  // namespace patchfeed
