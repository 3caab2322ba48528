#include "kernels/morphology.h"
#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void read(NumberReader number, AugmentStep& step) { step.low = step.high = number("below", 0, 1).value_or(0.15); }

void relabel(const DrawnClass& drawn) {
  const double limit = drawn.parameter * static_cast<double>(drawn.patch.shape.product());
  drop_component(drawn.patch, drawn.place, limit, [&](int64_t count) { return below(drawn.words[2], count); });
}

}  // namespace

extern const StepType kDropComponentStep{.key = "drop_component", .read = read, .relabel = relabel};

}  // namespace patchfeed
