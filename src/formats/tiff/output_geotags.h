#pragma once

#include "base/geometry.h"

namespace patchfeed::tif {

// The source's tags where they give the geometry's affine; otherwise tags that do, with its CRS. Empty unless the
// source is a map.
GeoTags geotags_for(const Geometry& geometry);

}  // namespace patchfeed::tif
