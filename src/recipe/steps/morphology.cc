#include "kernels/morphology.h"

#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void relabel(const DrawnClass& drawn) {
  constexpr std::array kOperations{Morphology::kDilation, Morphology::kErosion, Morphology::kClosing,
                                   Morphology::kOpening};
  reshape_class(drawn.patch, drawn.place, kOperations.at(below(drawn.words[2], kOperations.size())), drawn.parameter);
}

}  // namespace

extern const StepType kMorphologyStep{
    .key = "morphology", .range = {"radius", 1, 8, 1, kMaxBallRadius}, .relabel = relabel};

}  // namespace patchfeed
