#pragma once

#include "catalog/site.h"
#include "catalog/subject.h"

namespace patchfeed {

// Applies the spec's orientation, spacing and transpose to a subject's reference array, which is still seen as it is
// stored. Gives the subject its shape, voxel, unit, time_axes and place. Throws kData if the header lacks what the spec
// needs, or the spacing is plainly in another unit.
Viewpoint settle_viewpoint(Subject& subject, const CatalogSpec& spec);

// One of t, z, y and x for each of the reference's axes after `orientation` and before `transpose`.
std::string oriented_letters(const Subject& subject, const CatalogSpec& spec);

}  // namespace patchfeed
