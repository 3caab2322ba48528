#include "formats/element.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace patchfeed {
namespace {

uint64_t float_bits(double value, int exponent_bits, int mantissa_bits) {
  const uint64_t sign = std::signbit(value) ? uint64_t{1} << (exponent_bits + mantissa_bits) : 0;
  const uint64_t infinity = ((uint64_t{1} << exponent_bits) - 1) << mantissa_bits;
  if (std::isnan(value)) return infinity | uint64_t{1} << (mantissa_bits - 1);
  if (std::isinf(value)) return sign | infinity;
  const int min_exponent = 2 - (1 << (exponent_bits - 1));
  const int exponent = value == 0 ? min_exponent : std::max(std::ilogb(value), min_exponent);
  // The mantissa's leading one, and a carry from rounding, add to the exponent.
  const auto mantissa = static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), mantissa_bits - exponent)));
  return sign | std::min(infinity, (static_cast<uint64_t>(exponent - min_exponent) << mantissa_bits) + mantissa);
}

}  // namespace

Element element_of_bits(uint64_t bits, const Encoding& encoding) {
  auto element = std::bit_cast<Element>(bits);
  if (encoding.swapped) std::reverse(element.begin(), element.begin() + size_of(encoding.dtype));
  return element;
}

std::optional<Element> element_of(long double value, const Encoding& encoding) {
  const auto real = static_cast<double>(value);
  const DType dtype = encoding.dtype;
  if (dtype == DType::kFloat16) return element_of_bits(float_bits(real, 5, 10), encoding);
  if (dtype == DType::kBFloat16) return element_of_bits(float_bits(real, 8, 7), encoding);
  if (dtype == DType::kFloat32) return element_of_bits(float_bits(real, 8, 23), encoding);
  if (dtype == DType::kFloat64) return element_of_bits(std::bit_cast<uint64_t>(real), encoding);
  const bool is_signed = kind_of(dtype) == 'i';
  const int bits = dtype == DType::kBool ? 1 : static_cast<int>(8 * size_of(dtype)) - (is_signed ? 1 : 0);
  const double end = std::ldexp(1.0, bits);
  if (value != std::floor(value) || value >= end || value < (is_signed ? -end : 0)) return std::nullopt;
  return element_of_bits(is_signed ? static_cast<uint64_t>(static_cast<int64_t>(value)) : static_cast<uint64_t>(value),
                         encoding);
}

}  // namespace patchfeed
