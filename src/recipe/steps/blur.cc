#include "kernels/intensity.h"
#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void change(const AugmentStep& /*step*/, const DrawnChannel& channel) {
  blur(channel.values, channel.shape, channel.parameter, channel.spare);
}

}  // namespace

extern const StepType kBlurStep{
    .key = "blur", .range = {"sigma", 0.5, 1, 0, kMaxBlurSigma}, .change = change, .filters = true};

}  // namespace patchfeed
