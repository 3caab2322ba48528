#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/formats.h"

namespace patchfeed {

struct SourceSpec {
  std::string name;
  std::vector<std::string> paths;  // patterns, stacked as channels
  bool is_label = false;
  std::string axes;  // a letter for each axis of the array, 'c' for the channel; or empty
  std::optional<RawLayout> raw;
};

struct CatalogSpec {
  std::vector<SourceSpec> sources;  // sorted by name
  int spatial_rank = 0;
  std::vector<int> transpose;  // a permutation of the spatial axes, or empty
  Box region;                  // of rank 0 for everything; an open end is far beyond any shape
};

}  // namespace patchfeed
