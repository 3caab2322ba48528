#pragma once

#include <cstdint>
#include <string_view>

#include "patchfeed/export.h"

namespace patchfeed {

// The values are stable; later releases may append.
enum class DType : std::uint8_t {
  kBool,
  kInt8,
  kUInt8,
  kInt16,
  kUInt16,
  kInt32,
  kUInt32,
  kInt64,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

// NumPy's name, as a spec writes it: "float32".
PATCHFEED_API std::string_view name_of(DType dtype);
// Bytes in one element.
PATCHFEED_API std::int64_t size_of(DType dtype);

}  // namespace patchfeed
