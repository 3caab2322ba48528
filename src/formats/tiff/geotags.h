#pragma once

#include <memory>

#include "base/box.h"
#include "base/geometry.h"
#include "cache/file.h"

struct tiff;

namespace patchfeed::tif {

// Those of the file's first image, if its rows and columns are the last two of `shape`; an overview has none.
GeoTags read_geotags(std::shared_ptr<const File> file, const Coords& shape);
// Into the current directory. False if libtiff refuses.
bool write_geotags(tiff* handle, const GeoTags& tags);

}  // namespace patchfeed::tif
