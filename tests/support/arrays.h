#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "patchfeed/dtype.h"

// The tests' oracle: arrays and conversions written the slow and obvious way, sharing no code with the product.
namespace patchfeed::test {

using Index = std::vector<int64_t>;

// Every index of `shape`, in C order.
std::vector<Index> all_indices(const Index& shape);
std::vector<DType> all_dtypes();

// The nearest value of `dtype`, ties to even and saturating, as little-endian bytes.
std::string encode(long double value, DType dtype);
long double decode(const void* bytes, DType dtype);

// The voxel that numpy.pad's `mode` puts at `position` of an axis of `size`; -1 for the constant.
int64_t padded_index(int64_t position, int64_t size, const std::string& mode);

struct Array {
  Index shape;
  DType dtype = DType::kUInt8;
  std::vector<long double> values;  // in C order

  // Values of every magnitude that the dtype holds, with ties and the extremes among them.
  static Array random(const Index& shape, DType dtype, uint64_t seed);
  // 0, 1, 2, ... modulo `modulus`.
  static Array counting(const Index& shape, DType dtype, int64_t modulus = 101);

  [[nodiscard]] long double at(const Index& index) const;
  [[nodiscard]] std::string raw(bool big_endian = false, bool fortran_order = false) const;
  [[nodiscard]] std::string npy(bool big_endian = false, bool fortran_order = false) const;
};

}  // namespace patchfeed::test
