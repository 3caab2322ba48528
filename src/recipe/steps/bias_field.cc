#include "kernels/intensity.h"
#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void change(const AugmentStep& step, const DrawnChannel& channel) {
  add_bias_field(channel.values, channel.shape, [&](int64_t term) {
    return step.low + (step.high - step.low) * unit(nth_word(channel.words[3], term));
  });
}

}  // namespace

extern const StepType kBiasFieldStep{.key = "bias_field", .range = {"coefficient", -0.2, 0.2, -2, 2}, .change = change};

}  // namespace patchfeed
