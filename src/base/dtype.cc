#include "base/dtype.h"

#include <array>
#include <bit>

namespace patchfeed {
namespace {

static_assert(std::endian::native == std::endian::little, "the wire format and the caches are little-endian");

struct Row {
  std::string_view name;
  char kind;
  int size;
};

constexpr std::array<Row, kDTypeCount> kRows{{{"bool", 'b', 1},
                                              {"int8", 'i', 1},
                                              {"uint8", 'u', 1},
                                              {"int16", 'i', 2},
                                              {"uint16", 'u', 2},
                                              {"int32", 'i', 4},
                                              {"uint32", 'u', 4},
                                              {"int64", 'i', 8},
                                              {"uint64", 'u', 8},
                                              {"float16", 'f', 2},
                                              {"bfloat16", 'f', 2},
                                              {"float32", 'f', 4},
                                              {"float64", 'f', 8}}};

const Row& row_of(DType dtype) { return kRows.at(static_cast<size_t>(dtype)); }

}  // namespace

std::string_view name_of(DType dtype) { return row_of(dtype).name; }
int64_t size_of(DType dtype) { return row_of(dtype).size; }
char kind_of(DType dtype) { return row_of(dtype).kind; }

std::optional<DType> dtype_named(std::string_view name) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (kRows[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::optional<DType> dtype_of_kind(char kind, int64_t size) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (kRows[i].kind == kind && kRows[i].size == size) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace patchfeed
