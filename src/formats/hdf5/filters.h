#pragma once

#include <optional>
#include <vector>

#include "formats/codecs.h"
#include "formats/hdf5/library.h"

namespace patchfeed::hdf5 {

struct Filters {
  std::optional<std::vector<Codec>> codecs;  // set if we can undo them all, outside the library
  std::string text;
};

// The filters of a dataset's creation properties. Throws kData for one that neither we nor a plugin can undo.
Filters filters_of(Session& session, const Id& creation, int64_t element_size, const std::string& name);

// Lends our compressors to the library, for the datasets that it must read itself.
void register_filters();

}  // namespace patchfeed::hdf5
