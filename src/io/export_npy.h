#pragma once

#include <string>

#include "formats/volume.h"

namespace patchfeed {

// Writes the values of a prepared volume as a native-endian, C-order NPY file, one slab of at most `slab_bytes` at
// a time. `progress` gets the elements done and their total.
void export_npy(const Volume& volume, const std::string& path, int64_t slab_bytes,
                FunctionRef<void(int64_t, int64_t)> progress);

}  // namespace patchfeed
