#pragma once

#include "catalog/source.h"

namespace patchfeed {

// Applies the spec's orientation, spacing and transpose to a subject's reference array, which `source` describes.
// Throws kData if its header lacks what they need.
Viewpoint viewpoint_of(const SourceArray& reference, const SourceSpec& source, const CatalogSpec& spec);

// Where x, y and z point, most nearly, as in RAS. Empty if the affine does not say.
std::string orientation_of(const Affine& affine);

}  // namespace patchfeed
