#include "kernels/intensity.h"
#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void change(const AugmentStep& step, const DrawnChannel& channel) {
  change_contrast(channel.values, either_side_of_one(step, channel.words));
}

}  // namespace

extern const StepType kContrastStep{.key = "contrast", .range = {"factor", 0.75, 1.25, 0, 1000}, .change = change};

}  // namespace patchfeed
