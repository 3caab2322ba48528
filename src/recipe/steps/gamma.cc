#include "kernels/intensity.h"
#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void change(const AugmentStep& step, const DrawnChannel& channel) {
  change_gamma(channel.values, either_side_of_one(step, channel.words), step.inverted);
}

}  // namespace

extern const StepType kGammaStep{.key = "gamma", .range = {"exponent", 0.7, 1.5, 0.01, 100}, .change = change};

}  // namespace patchfeed
