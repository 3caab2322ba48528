#pragma once

#include <memory>

#include "catalog/source_spec.h"
#include "formats/volume.h"

namespace patchfeed {

// `volume` itself, unless the source has `clip` or `above`. Then it holds float32, with NaN for what was missing, or a
// mask in which that is 0.
std::unique_ptr<Volume> with_value_limits(std::unique_ptr<Volume> volume, const SourceSpec& source);

}  // namespace patchfeed
