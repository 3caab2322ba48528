#pragma once

#include "formats/format.h"

namespace patchfeed {

// Polygons, as a Drawing. An inner path names the property that holds their classes.
extern const Format kGeoJsonFormat;

}  // namespace patchfeed
