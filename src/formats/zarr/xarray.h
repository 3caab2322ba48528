#pragma once

#include <string>
#include <vector>

#include "formats/zarr/metadata.h"

// The groups that xarray writes, which follow the CF conventions.
namespace patchfeed::zarr {

// For an array with dimension names. Returns the further values that are missing, for with_missing_values().
std::vector<long double> read_xarray(const Tree& tree, const std::string& folder, const Attributes& attributes,
                                     Array& array);

// Whether the array is an axis's coordinates, or a scalar such as a grid mapping.
bool is_coordinate(const Tree& tree, const std::string& folder);

}  // namespace patchfeed::zarr
