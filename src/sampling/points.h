#pragma once

#include <string>
#include <vector>

#include "sampling/sampler_spec.h"
#include "storage/storage.h"

namespace patchfeed {

// The roles of the columns in the table of a `points` sampler.
struct PointColumns {
  std::vector<size_t> coordinates;
  std::vector<size_t> numbers;      // the further ones, that are mostly numbers
  std::vector<std::string> header;  // of every column, as plain names
};

// Reads only the table's first rows. Throws kData.
PointColumns find_point_columns(Storage& storage, const SamplerSpec& spec);

}  // namespace patchfeed
