#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void recolor(const StepDraw& draw, const Rgb& rgb) { turn_hue(rgb, draw.between(draw.words(0)[1])); }

}  // namespace

extern const StepType kHueStep{.key = "hue", .range = {"turns", -0.05, 0.05, -0.5, 0.5}, .recolor = recolor};

}  // namespace patchfeed
