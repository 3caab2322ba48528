#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void read(NumberReader number, AugmentStep& step) { step.white = number("white", 1e-15, 1e15).value_or(0); }

void recolor(const StepDraw& draw, const Rgb& rgb) {
  std::array<double, 3> factors{};
  std::array<double, 3> offsets{};
  for (int stain = 0; stain < 3; ++stain) {
    const RandomWords own = draw.words(1 + stain);
    factors[stain] = 1 + draw.between(own[1]);
    offsets[stain] = draw.between(own[2]);
  }
  change_stains(rgb, factors, offsets, draw.step.white > 0 ? draw.step.white : 255);
}

}  // namespace

extern const StepType kStainStep{
    .key = "stain", .range = {"jitter", -0.05, 0.05, -1, 1}, .read = read, .recolor = recolor};

}  // namespace patchfeed
