#pragma once

#include <memory>
#include <string>

#include "formats/zarr/metadata.h"

namespace patchfeed::zarr {

// A chunk's file is first looked for when the chunk is wanted. The volume outlives the tree.
std::unique_ptr<Volume> make_array_volume(const Tree& tree, const std::string& folder, const std::string& name,
                                          Array array);

}  // namespace patchfeed::zarr
