#include "kernels/intensity.h"
#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void change(const AugmentStep& /*step*/, const DrawnChannel& channel) {
  change_brightness(channel.values, channel.parameter);
}

}  // namespace

extern const StepType kBrightnessStep{.key = "brightness", .range = {"factor", 0.75, 1.25, 0, 1000}, .change = change};

}  // namespace patchfeed
