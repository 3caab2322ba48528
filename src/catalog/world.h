#pragma once

#include <string_view>

#include "catalog/space.h"
#include "catalog/subject.h"

namespace patchfeed {

// `name` is one of the spec's choices, or empty.
Space space_named(std::string_view name);

// To the stream's real-valued indices, from x, y and z, as many as there are axes of space, and then the index on each
// other axis. Lengths are in Subject::unit. Throws kData if the reference has no place, or `space` does not suit it.
VoxelMap world_to_stream(const CatalogSpec& spec, const Subject& subject, Space space);

}  // namespace patchfeed
