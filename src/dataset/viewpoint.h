#pragma once

#include "dataset/source.h"

namespace patchfeed {

// Applies the spec's orientation, spacing and transpose to a subject's reference array, which `source` describes.
// Throws kData if its header lacks what they need.
Viewpoint viewpoint_of(const SourceArray& reference, const SourceSpec& source, const CatalogSpec& spec);

// Throws kData if the headers of the two say that their axes point different ways.
void check_same_orientation(const SourceArray& array, const SourceArray& reference);

}  // namespace patchfeed
