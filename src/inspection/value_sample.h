#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "cache/storage.h"
#include "formats/volume.h"

// Looking at an array's values, for `init`. Of a large array it reads tiles from all over.
namespace patchfeed {

enum class ValueKind {
  kUnknown,  // it does not open, or has one value, or too few voxels to tell
  kImage,
  kLabels,  // a few whole values, or many in wide even areas; or its header says so
};

struct ValueSample {
  std::optional<ArrayInfo> info;  // unless it does not open
  ValueKind kind = ValueKind::kUnknown;
  std::set<double> values;  // empty unless they are few
  bool lacks_grid = false;  // see Drawing
  bool is_drawing = false;
  bool is_hounsfield = false;  // a patient's scan, whose values are a CT's
  std::string fault;
};
ValueSample sample_values(Storage& storage, const ArrayName& name);

// The voxels that are not 0, as [first, end) in an order that depends only on the shape. Throws kData.
using Runs = std::vector<std::pair<int64_t, int64_t>>;
Runs runs_of(Volume& volume);

// Adds the voxels of each 0xRRGGBB in a whole array of 8-bit colours or greys. Throws kData.
void count_colors(Volume& volume, std::optional<int> channel_axis, std::map<int64_t, int64_t>& counts);

}  // namespace patchfeed
