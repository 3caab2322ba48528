#pragma once

#include <memory>
#include <string>

#include "cache/storage.h"
#include "formats/volume.h"

namespace patchfeed::zarr {

// Reads metadata only: a chunk's file is first looked for when the chunk is wanted.
std::unique_ptr<Volume> open_array(Storage& storage, const std::string& folder, const std::string& name);

}  // namespace patchfeed::zarr
