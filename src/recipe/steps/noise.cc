#include "kernels/intensity.h"
#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void change(const AugmentStep& /*step*/, const DrawnChannel& channel) {
  add_noise(channel.values, channel.parameter, channel.key);
}

}  // namespace

extern const StepType kNoiseStep{.key = "noise", .range = {"sigma", 0, 0.1, 0, 1e15}, .change = change};

}  // namespace patchfeed
