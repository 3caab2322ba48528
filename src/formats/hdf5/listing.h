#pragma once

#include <string>
#include <vector>

#include "formats/hdf5/library.h"

namespace patchfeed::hdf5 {

struct Listing {
  std::vector<std::string> arrays;  // numeric; no scalars, NetCDF's axes, or MATLAB's and Imaris's internals
  std::vector<std::string> broken_links;
};

// Follows every kind of link, since a dataset is often one file of links to its subjects. Throws kData.
Listing list_datasets(Session& session, const Id& file, const std::string& name);

}  // namespace patchfeed::hdf5
