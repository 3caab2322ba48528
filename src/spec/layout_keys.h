#pragma once

#include "catalog/source_spec.h"
#include "patchfeed/v1/spec.pb.h"

namespace patchfeed {

// Adds the keys of docs/layouts.md to a catalog that has its sources and selection. Throws kSpec.
void add_layout_keys(const v1::StreamSpec& spec, CatalogSpec& catalog);

}  // namespace patchfeed
