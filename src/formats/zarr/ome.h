#pragma once

#include <optional>
#include <string>

#include "formats/zarr/document.h"

// OME-Zarr, versions 0.1 to 0.5. Everything here throws kData.
namespace patchfeed::zarr {

// Of an entry of a multiscale image's `datasets`, below that image. Empty if it has none that a file could have.
std::string path_of(const Json& level);

// Sets the axes, place, levels and classes from the multiscale image that lists the array. False if none does.
bool read_ome(const Tree& tree, const ArrayName& name, Version version, ArrayInfo& info);

// The path of the full-resolution array, if `folder` is a multiscale image, or bioformats2raw's group of one image.
std::optional<std::string> first_level(const Tree& tree, const std::string& folder);

}  // namespace patchfeed::zarr
