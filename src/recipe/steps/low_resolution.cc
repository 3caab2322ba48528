#include "kernels/intensity.h"
#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void change(const AugmentStep& step, const DrawnChannel& channel) {
  lower_resolution(channel.values, channel.shape, channel.parameter, channel.spare,
                   step.axes != 0 ? step.axes : kEveryAxis);
}

}  // namespace

extern const StepType kLowResolutionStep{
    .key = "low_resolution", .range = {"factor", 0.5, 1, 0.01, 1}, .change = change, .filters = true};

}  // namespace patchfeed
