#pragma once

#include "recipe/steps/step.h"

namespace patchfeed {

// nnU-Net's defaults, in its order. Frozen, like every draw.
AugmentSpec nnunet_steps();
// One of those, as nnU-Net sets it up for such a window.
AugmentStep suited_to(const Window& window, AugmentStep step);

}  // namespace patchfeed
