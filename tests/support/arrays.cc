#include "support/arrays.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

namespace patchfeed::test {
namespace {

struct FloatFormat {
  int exponent_bits;
  int fraction_bits;
  [[nodiscard]] int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] uint64_t infinity() const { return ((uint64_t{1} << exponent_bits) - 1) << fraction_bits; }
};

bool is_float(DType dtype) { return name_of(dtype).find("float") != std::string_view::npos; }
bool is_signed(DType dtype) { return name_of(dtype).starts_with("int"); }
int bits_in(DType dtype) { return static_cast<int>(8 * size_of(dtype)); }

FloatFormat format_of(DType dtype) {
  if (dtype == DType::kFloat16) return {5, 10};
  if (dtype == DType::kBFloat16) return {8, 7};
  return dtype == DType::kFloat32 ? FloatFormat{8, 23} : FloatFormat{11, 52};
}

uint64_t float_bits(long double value, DType dtype) {
  const FloatFormat format = format_of(dtype);
  const uint64_t sign = std::signbit(value) ? uint64_t{1} << (bits_in(dtype) - 1) : 0;
  if (std::isnan(value)) return sign | format.infinity() | uint64_t{1} << (format.fraction_bits - 1);
  if (std::isinf(value)) return sign | format.infinity();
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), 1 - format.bias());
  if (exponent > format.bias()) return sign | (format.infinity() - 1);
  const auto steps =
      static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
  const uint64_t bits = (static_cast<uint64_t>(exponent + format.bias() - 1) << format.fraction_bits) + steps;
  return sign | std::min(bits, format.infinity() - 1);
}

uint64_t integer_bits(long double value, DType dtype) {
  if (dtype == DType::kBool) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  const long double range = std::ldexp(1.0L, bits_in(dtype));
  const long double low = is_signed(dtype) ? -range / 2 : 0;
  const long double whole = std::clamp(std::nearbyint(value), low, low + (range - 1));
  return static_cast<uint64_t>(whole < 0 ? whole + range : whole);
}

}  // namespace

std::vector<Index> all_indices(const Index& shape) {
  std::vector<Index> indices{{}};
  for (const int64_t length : shape) {
    std::vector<Index> longer;
    for (const Index& prefix : indices) {
      for (int64_t i = 0; i < length; ++i) longer.emplace_back(prefix).push_back(i);
    }
    indices = std::move(longer);
  }
  return indices;
}

std::vector<DType> all_dtypes() {
  std::vector<DType> dtypes;
  for (int i = 0; i <= static_cast<int>(DType::kFloat64); ++i) dtypes.push_back(static_cast<DType>(i));
  return dtypes;
}

std::string encode(long double value, DType dtype) {
  const uint64_t bits = is_float(dtype) ? float_bits(value, dtype) : integer_bits(value, dtype);
  return {reinterpret_cast<const char*>(&bits), static_cast<size_t>(size_of(dtype))};
}

long double decode(const void* bytes, DType dtype) {
  uint64_t bits = 0;
  std::memcpy(&bits, bytes, size_of(dtype));
  if (dtype == DType::kBool) return bits != 0 ? 1 : 0;
  const uint64_t sign = uint64_t{1} << (bits_in(dtype) - 1);
  const bool negative = (bits & sign) != 0;
  if (!is_float(dtype)) return bits - (is_signed(dtype) && negative ? std::ldexp(1.0L, bits_in(dtype)) : 0);
  const FloatFormat format = format_of(dtype);
  bits &= ~sign;
  const auto field = static_cast<int>(bits >> format.fraction_bits);
  const uint64_t unit = uint64_t{1} << format.fraction_bits;
  long double magnitude = std::ldexp(static_cast<long double>(bits % unit + (field > 0 ? unit : 0)),
                                     std::max(field, 1) - format.bias() - format.fraction_bits);
  if (bits >= format.infinity()) magnitude = bits == format.infinity() ? INFINITY : NAN;
  return negative ? -magnitude : magnitude;
}

int64_t padded_index(int64_t position, int64_t size, const std::string& mode) {
  while (position < 0 || position >= size) {
    if (mode == "constant") return -1;
    if (mode == "edge" || size == 1) return position < 0 ? 0 : size - 1;
    position = position < 0 ? -position : 2 * (size - 1) - position;
  }
  return position;
}

Array Array::random(const Index& shape, DType dtype, uint64_t seed) {
  Array array = counting(shape, dtype);
  std::mt19937_64 words(seed);
  for (long double& value : array.values) {
    const uint64_t bits = words();
    const long double sign = words() % 2 == 0 ? 1 : -1;
    const long double power = std::ldexp(1.0L, static_cast<int>(words() % 100) - 30);
    const std::vector<long double> choices{
        decode(&bits, dtype),
        sign * static_cast<long double>(bits % 600) / 2,
        sign * power * static_cast<long double>(bits % 4096) / 2048,
        // Just above a tie of float16 or bfloat16, where rounding twice goes wrong.
        sign * power * (1 + std::ldexp(1.0L, bits % 2 == 0 ? -11 : -8) + std::ldexp(1.0L, -29)),
        sign * (bits % 8 == 0 ? INFINITY : power),
    };
    value = choices[words() % choices.size()];
    value = std::isnan(value) ? NAN : decode(encode(value, dtype).data(), dtype);
  }
  return array;
}

Array Array::counting(const Index& shape, DType dtype, int64_t modulus) {
  int64_t count = 1;
  for (const int64_t length : shape) count *= length;
  Array array{shape, dtype, {}};
  for (int64_t i = 0; i < count; ++i) array.values.push_back(i % modulus);
  return array;
}

long double Array::at(const Index& index) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + index[axis];
  return values.at(offset);
}

std::string Array::raw(bool big_endian, bool fortran_order) const {
  std::string bytes;
  const auto append = [&](long double value) {
    std::string element = encode(value, dtype);
    if (big_endian) std::reverse(element.begin(), element.end());
    bytes += element;
  };
  if (fortran_order) {
    for (const Index& index : all_indices({shape.rbegin(), shape.rend()})) append(at({index.rbegin(), index.rend()}));
  } else {
    for (const long double value : values) append(value);
  }
  return bytes;
}

std::string Array::npy(bool big_endian, bool fortran_order) const {
  std::string dict = std::string("{'descr': '") + (big_endian ? '>' : '<') + name_of(dtype)[0] +
                     std::to_string(size_of(dtype)) + "', 'fortran_order': " + (fortran_order ? "True" : "False") +
                     ", 'shape': (";
  for (const int64_t length : shape) dict += std::to_string(length) + ",";
  dict += ")}";
  dict.resize(117, ' ');
  return std::string("\x93NUMPY\x01\x00\x76\x00", 10) + dict + "\n" + raw(big_endian, fortran_order);
}

}  // namespace patchfeed::test
