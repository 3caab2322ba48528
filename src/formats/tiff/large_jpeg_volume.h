#pragma once

#include <memory>

#include "formats/element.h"
#include "formats/tiff/series.h"

namespace patchfeed::tif {

// `tiles` itself, unless the series is a slide's worth of JPEG tiles on a local disk. Few of those are read twice while
// a cache still has them, and decoding one takes little longer than writing it to the disk cache. So a patch of such an
// image decodes only its own part of each tile, and keeps nothing. `fill` is the value of tiles that were never
// written.
std::unique_ptr<Volume> bypass_caches_if_large(Storage& storage, std::unique_ptr<Volume> tiles, const Series& series,
                                               const Element& fill);

}  // namespace patchfeed::tif
