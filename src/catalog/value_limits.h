#pragma once

#include <memory>

#include "catalog/source_spec.h"
#include "formats/volume.h"

namespace patchfeed {

// `volume` itself, unless the source has `clip` or `above`. Then it holds float32, with NaN for what was missing, or a
// mask in which that is 0.
std::shared_ptr<Volume> with_value_limits(std::shared_ptr<Volume> volume, const SourceSpec& source);
// That mask, for another threshold than the source's own. Throws kData if it is NaN.
std::shared_ptr<Volume> mask_above(std::shared_ptr<Volume> volume, const SourceSpec& source, double threshold);

}  // namespace patchfeed
