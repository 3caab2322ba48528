#pragma once

#include <memory>

#include "cache/storage.h"
#include "formats/volume.h"

namespace patchfeed {

// Whether `name` is an image's followed by /@tissue, or by /@tissue=THRESHOLD.
bool names_tissue_mask(const ArrayName& name);

// A label on that image's grid, which is 1 where a coarse level of its pyramid shows tissue. Throws kData or kAccess.
std::unique_ptr<Volume> open_tissue_mask(Storage& storage, const ArrayName& name);

}  // namespace patchfeed
