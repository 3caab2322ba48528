#include "kernels/intensity.h"
#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void change(const AugmentStep& /*step*/, const DrawnChannel& channel) { add_offset(channel.values, channel.parameter); }

}  // namespace

extern const StepType kShiftStep{.key = "shift", .range = {"offset", -0.1, 0.1, -1e15, 1e15}, .change = change};

}  // namespace patchfeed
