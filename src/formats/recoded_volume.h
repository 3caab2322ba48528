#pragma once

#include <memory>
#include <vector>

#include "formats/volume.h"

// Volumes that change another's stored values on their way out, where a scale and one nodata cannot say what they mean.
namespace patchfeed {

// `volume` itself, unless it has shifted labels. Then it is uint8, with 128 added.
std::unique_ptr<Volume> as_label(std::unique_ptr<Volume> volume);

// `volume` itself if there are no `others`. Else those stored values become its nodata.
std::unique_ptr<Volume> with_missing_values(std::unique_ptr<Volume> volume, const std::vector<long double>& others);

}  // namespace patchfeed
