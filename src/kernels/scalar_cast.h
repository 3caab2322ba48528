#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

// The definition of every conversion of one value: round to nearest even, and saturate. Infinities stay infinite
// in floats, and NaN becomes 0 in integers.
namespace patchfeed {

enum class Bool : uint8_t {};
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

template <typename T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// Bit patterns of float32 values.
inline constexpr uint32_t kInfinityBits = 0x7f800000;
inline constexpr uint32_t kMaxFloat16Bits = 0x477fe000;
inline constexpr uint32_t kMinNormalFloat16Bits = 0x38800000;
inline constexpr uint32_t kMaxBFloat16Bits = 0x7f7f0000;
inline constexpr uint32_t kFloat16Rebias = 112U << 23U;

template <typename T>
T load(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename T>
void store(T value, std::byte* address) {
  std::memcpy(address, &value, sizeof value);
}

// The same value as a built-in arithmetic type.
template <typename T>
auto widen(T value) {
  if constexpr (std::is_same_v<T, Bool>) {
    return static_cast<uint8_t>(value != Bool{});
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return std::bit_cast<float>(static_cast<uint32_t>(value) << 16U);
  } else if constexpr (std::is_same_v<T, Float16>) {
    const uint32_t sign = (static_cast<uint32_t>(value) & 0x8000U) << 16U;
    const uint32_t rest = static_cast<uint32_t>(value) & 0x7fffU;
    if (rest >= 0x7c00) return std::bit_cast<float>(sign | kInfinityBits | rest << 13U);
    if (rest >= 0x400) return std::bit_cast<float>(sign | ((rest << 13U) + kFloat16Rebias));
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(rest) * 0x1p-24F));
  } else {
    return value;
  }
}

template <typename Half>
Half half_from_float(float value) {
  constexpr bool kBrain = std::is_same_v<Half, BFloat16>;
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16U) & 0x8000U;
  uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7fffffffU;
  if (bits > kInfinityBits) return static_cast<Half>(sign | (kBrain ? 0x7fc0U : 0x7e00U));
  if (bits == kInfinityBits) return static_cast<Half>(sign | (kBrain ? 0x7f80U : 0x7c00U));
  const uint32_t largest = kBrain ? kMaxBFloat16Bits : kMaxFloat16Bits;
  if (bits > largest) bits = largest;
  if (kBrain) return static_cast<Half>(sign | (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U);
  if (bits < kMinNormalFloat16Bits) {
    // Floats near 0.5 are spaced like float16's subnormals, so the addition does the rounding.
    const auto sum = std::bit_cast<uint32_t>(std::bit_cast<float>(bits) + 0.5F);
    return static_cast<Half>(sign | (sum - std::bit_cast<uint32_t>(0.5F)));
  }
  return static_cast<Half>(sign | (bits - kFloat16Rebias + 0xfffU + ((bits >> 13U) & 1U)) >> 13U);
}

// A type that holds every value of both exactly.
template <typename A, typename B>
using ExactType =
    std::conditional_t<(std::is_integral_v<A> && sizeof(A) == 8) || (std::is_integral_v<B> && sizeof(B) == 8),
                       long double, double>;

template <typename From>
float saturated_float(From value) {
  if constexpr (std::is_same_v<From, double>) {
    constexpr float kMax = std::numeric_limits<float>::max();
    if (std::abs(value) > kMax && !std::isinf(value)) return value < 0 ? -kMax : kMax;
  }
  return static_cast<float>(value);
}

// Rounds inexact values to the neighbour with an odd last bit, which a second rounding cannot spoil.
template <typename From>
float odd_rounded_float(From value) {
  const float nearest = saturated_float(value);
  if constexpr (sizeof(From) > 2 && !std::is_same_v<From, float>) {
    using Exact = ExactType<From, float>;
    const Exact error = std::abs(static_cast<Exact>(value)) - std::abs(static_cast<Exact>(nearest));
    const auto bits = std::bit_cast<uint32_t>(nearest);
    if ((bits & 1U) == 0 && error > 0) return std::bit_cast<float>(bits + 1);
    if ((bits & 1U) == 0 && error < 0) return std::bit_cast<float>(bits - 1);
  }
  return nearest;
}

template <typename To>
To integer_from_double(double value) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  // From 2^52 on doubles have no fraction, so the addition rounds.
  const double shift = value < 0 ? -0x1p52 : 0x1p52;
  return static_cast<To>(std::abs(value) < 0x1p52 ? (value + shift) - shift : value);
}

template <typename To, typename Stored>
To cast_value(Stored stored) {
  const auto value = widen(stored);
  if constexpr (std::is_same_v<To, Bool>) {
    return static_cast<Bool>(value != 0);
  } else if constexpr (kIsHalf<To>) {
    return half_from_float<To>(odd_rounded_float(value));
  } else if constexpr (std::is_same_v<To, float>) {
    return saturated_float(value);
  } else if constexpr (std::is_same_v<To, double>) {
    return static_cast<double>(value);
  } else if constexpr (std::is_floating_point_v<decltype(value)>) {
    return integer_from_double<To>(value);
  } else {
    if (std::cmp_less(value, std::numeric_limits<To>::min())) return std::numeric_limits<To>::min();
    if (std::cmp_greater(value, std::numeric_limits<To>::max())) return std::numeric_limits<To>::max();
    return static_cast<To>(value);
  }
}

// NaN equals NaN here.
template <typename A, typename B>
bool same_value(A a, B b) {
  if constexpr (std::is_integral_v<A> && std::is_integral_v<B>) {
    return std::cmp_equal(a, b);
  } else {
    const auto left = static_cast<ExactType<A, B>>(a);
    const auto right = static_cast<ExactType<A, B>>(b);
    return left == right || (std::isnan(left) && std::isnan(right));
  }
}

template <typename Stored>
float scaled_value(Stored stored, double slope, double intercept) {
  return saturated_float(static_cast<double>(widen(stored)) * slope + intercept);
}

}  // namespace patchfeed
