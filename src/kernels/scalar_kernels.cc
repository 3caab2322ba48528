#include <array>
#include <bit>
#include <tuple>

#include "kernels/kernels.h"
#include "kernels/scalar_cast.h"

namespace patchfeed {
namespace {

// In the order of DType.
using Types = std::tuple<Bool, int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t, Float16,
                         BFloat16, float, double>;
template <size_t kIndex>
using TypeAt = std::tuple_element_t<kIndex, Types>;

template <typename From, typename To, typename Convert>
void for_each_element(const Rows& rows, int64_t source_step, int64_t target_step, Convert convert) {
  const int64_t length = rows.length;
  for (int64_t row = 0; row < rows.count; ++row) {
    const std::byte* source = rows.source + row * rows.source_pitch;
    std::byte* target = rows.target + row * rows.target_pitch;
    for (int64_t i = 0; i < length; ++i) {
      store<To>(convert(load<From>(source + i * source_step)), target + i * target_step);
    }
  }
}

template <typename T>
bool strided_copy(const Rows& rows) {
  if (rows.source_step == -rows.target_step && std::abs(rows.source_step) == sizeof(T)) {
    return simd_reverse_kernel(sizeof(T))(rows);
  }
  if (sizeof(T) == 1 && rows.target_step == 1 && (rows.source_step == 3 || rows.source_step == 4)) {
    return simd_channel_kernel(rows.source_step)(rows);
  }
  for_each_element<T, T>(rows, rows.source_step, rows.target_step, [](T value) { return value; });
  return true;
}

template <typename From, typename To, bool kMustBeExact>
bool convert(const Rows& rows) {
  bool exact = true;
  for_each_element<From, To>(rows, sizeof(From), sizeof(To), [&](From value) {
    const To result = cast_value<To>(value);
    if constexpr (kMustBeExact) exact &= same_value(widen(value), widen(result));
    return result;
  });
  return exact;
}

template <typename From>
bool scale(const Rows& rows) {
  for_each_element<From, float>(rows, sizeof(From), sizeof(float), [factors = rows.scale](From value) {
    return scaled_value(value, factors.slope, factors.intercept);
  });
  return true;
}

template <bool kMustBeExact, size_t... kPair>
constexpr auto convert_table(std::index_sequence<kPair...> /*pairs*/) {
  return std::array<Kernel, sizeof...(kPair)>{
      convert<TypeAt<kPair / kDTypeCount>, TypeAt<kPair % kDTypeCount>, kMustBeExact>...};
}

template <size_t... kFrom>
constexpr auto scale_table(std::index_sequence<kFrom...> /*types*/) {
  return std::array<Kernel, sizeof...(kFrom)>{scale<TypeAt<kFrom>>...};
}

}  // namespace

Kernel strided_copy_kernel(int64_t element_size) {
  constexpr std::array<Kernel, 4> kBySize{strided_copy<uint8_t>, strided_copy<uint16_t>, strided_copy<uint32_t>,
                                          strided_copy<uint64_t>};
  return kBySize.at(std::countr_zero(static_cast<uint64_t>(element_size)));
}

Kernel scalar_convert_kernel(DType from, DType to, bool must_be_exact) {
  using Pairs = std::make_index_sequence<size_t{kDTypeCount} * kDTypeCount>;
  static constexpr auto kExact = convert_table<true>(Pairs());
  static constexpr auto kRounding = convert_table<false>(Pairs());
  return (must_be_exact ? kExact : kRounding).at(static_cast<size_t>(from) * kDTypeCount + static_cast<size_t>(to));
}

Kernel scalar_scale_kernel(DType from) {
  static constexpr auto kByType = scale_table(std::make_index_sequence<kDTypeCount>());
  return kByType.at(static_cast<size_t>(from));
}

}  // namespace patchfeed
