#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void recolor(const StepDraw& draw, const Rgb& rgb) { change_saturation(rgb, draw.between(draw.words(0)[1])); }

}  // namespace

extern const StepType kSaturationStep{
    .key = "saturation", .range = {"factor", 0.75, 1.25, 0, 1000}, .recolor = recolor};

}  // namespace patchfeed
