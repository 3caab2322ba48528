#pragma once

#include "catalog/source_spec.h"
#include "patchfeed/v1/spec.pb.h"

namespace patchfeed {

// Adds anchor and crop, and each source's clip and above, to a catalog that has its sources. Throws kSpec.
void add_cut_keys(const v1::StreamSpec& spec, CatalogSpec& catalog);

}  // namespace patchfeed
