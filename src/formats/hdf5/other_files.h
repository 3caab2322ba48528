#pragma once

#include <string>
#include <vector>

#include "formats/dense_volume.h"
#include "formats/hdf5/library.h"

// Datasets whose elements lie in other files. Left to itself, the library would open external storage without
// regard to the roots, and give fill values for whatever is missing.
namespace patchfeed::hdf5 {

// The first `bytes` of a dataset's external storage. Relative names start at the HDF5 file's folder.
std::vector<DenseData> external_parts(Session& session, const Id& dataset, int64_t bytes);

// Opens every source of a virtual dataset, so that the session lists their files, and throws if one is missing or
// cannot be read. Returns the bytes in the largest of their chunks.
int64_t check_virtual_sources(Session& session, const Id& dataset, const Id& creation, const std::string& name,
                              int depth = 0);

// The library keeps open every source that a read touches. So this shrinks the `tile` in which a virtual dataset is
// read until it touches few, and returns about how many.
int64_t fit_tile_to_sources(Session& session, const Id& creation, Coords& tile);

}  // namespace patchfeed::hdf5
