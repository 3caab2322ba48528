#pragma once

#include <optional>
#include <string_view>

#include "patchfeed/dtype.h"

namespace patchfeed {

inline constexpr int kDTypeCount = 13;

std::optional<DType> dtype_named(std::string_view name);
// NumPy's kind letter: 'b', 'i', 'u' or 'f'.
char kind_of(DType dtype);
// The reverse; 'f' with 2 bytes is float16.
std::optional<DType> dtype_of_kind(char kind, int64_t size);

struct Scale {
  double slope = 1;
  double intercept = 0;
};

// How a file stores its values.
struct Encoding {
  DType dtype = DType::kUInt8;
  bool swapped = false;        // not in this machine's byte order
  std::optional<Scale> scale;  // the value is stored * slope + intercept, as float32
  // The values' own dtype, where `dtype` is wider only to have room for a mark of missing voxels.
  std::optional<DType> narrow;

  [[nodiscard]] DType value_dtype() const { return scale ? DType::kFloat32 : narrow.value_or(dtype); }
};

}  // namespace patchfeed
