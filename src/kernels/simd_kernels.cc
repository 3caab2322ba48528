// Highway compiles this file once for each instruction set, and picks one at run time.
#include <algorithm>
#include <array>
#include <bit>

#include "kernels/kernels.h"
#include "kernels/scalar_cast.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace patchfeed::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Files align their elements as they please, and loads of bytes assume nothing.
template <typename D>
HWY_INLINE auto load_vector(D d, const std::byte* address) {
  return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), reinterpret_cast<const uint8_t*>(address)));
}

template <typename D, typename V>
HWY_INLINE void store_vector(D /*d*/, V vector, std::byte* address) {
  const hn::Repartition<uint8_t, D> bytes;
  hn::StoreU(hn::BitCast(bytes, vector), bytes, reinterpret_cast<uint8_t*>(address));
}

// A patch's rows are short and far apart, which the hardware's prefetcher does not follow. Call it for each row.
// It must be inlined: GCC drops calls to a function that only prefetches.
template <int kLocality>
HWY_INLINE void prefetch_ahead(const std::byte* start, int64_t pitch, int64_t next, int64_t count, int64_t row,
                               int64_t bytes) {
  constexpr int64_t kRowsAhead = 16;
  constexpr int64_t kLongRow = 2048;
  const int64_t ahead = row + std::min(kRowsAhead, count);
  if (bytes > kLongRow || (ahead >= count && next == 0)) return;
  // As a number, since it may lie outside the array.
  const uintptr_t first =
      reinterpret_cast<uintptr_t>(start) + ahead * pitch + (ahead < count ? 0 : next - count * pitch);
  // As many steps for every row, however it is aligned, so that the loop's end is predicted.
  for (int64_t at = 0; at < bytes + 63; at += 64) {
    const uintptr_t address = first + std::min(at, bytes - 1);
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kLocality);  // NOLINT(performance-no-int-to-ptr)
  }
}

HWY_INLINE void prefetch_source(const Rows& rows, int64_t row, int64_t element_size) {
  if (rows.source_is_warm) return;
  prefetch_ahead<2>(rows.source, rows.source_pitch, rows.next_source, rows.count, row, rows.length * element_size);
}

// A store to a line that is not cached waits for it as a load does.
HWY_INLINE void prefetch_target(const Rows& rows, int64_t row, int64_t element_size) {
  prefetch_ahead<3>(rows.target, rows.target_pitch, rows.next_target, rows.count, row, rows.length * element_size);
}

// An Op names its element types, the Lane type that sets its width, and how to do one vector and one element.
template <typename Op, typename D>
HWY_INLINE void run_vectors(D d, const Rows& original) {
  const Rows rows = original;  // stores of bytes could alias the original, and force it to be reloaded
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (int64_t row = 0; row < rows.count; ++row) {
    const std::byte* source = rows.source + row * rows.source_pitch;
    std::byte* target = rows.target + row * rows.target_pitch;
    prefetch_source(rows, row, sizeof(typename Op::From));
    prefetch_target(rows, row, sizeof(typename Op::To));
    // The last vector overlaps the one before, so no row has a tail.
    for (int64_t i = 0;; i += lanes) {
      const int64_t at = HWY_MIN(i, rows.length - lanes);
      Op::vector(d, source + at * sizeof(typename Op::From), target + at * sizeof(typename Op::To), rows.scale);
      if (i + lanes >= rows.length) break;
    }
  }
}

// Stores that spare reading the target first. False, with nothing done, unless it is one aligned run of whole vectors.
// Converter::copy fences them.
template <typename Op, typename D>
HWY_INLINE bool stream_vectors(D d, const Rows& original) {
  using To = typename Op::To;
  const Rows rows = original;
  const hn::Repartition<uint8_t, D> bytes;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  if (rows.length % lanes != 0 || reinterpret_cast<uintptr_t>(rows.target) % hn::Lanes(bytes) != 0 ||
      (rows.count > 1 && rows.target_pitch != rows.length * static_cast<int64_t>(sizeof(To)))) {
    return false;
  }
  auto* target = reinterpret_cast<uint8_t*>(rows.target);
  for (int64_t row = 0; row < rows.count; ++row) {
    const std::byte* source = rows.source + row * rows.source_pitch;
    prefetch_source(rows, row, sizeof(typename Op::From));
    for (int64_t i = 0; i < rows.length; i += lanes, target += lanes * sizeof(To)) {
      HWY_ALIGN std::array<std::byte, HWY_MAX_BYTES> result;
      Op::vector(d, source + i * sizeof(typename Op::From), result.data(), rows.scale);
      hn::Stream(load_vector(bytes, result.data()), bytes, target);
    }
  }
  return true;
}

template <typename Op>
bool run(const Rows& rows) {
  using Lane = typename Op::Lane;
  if constexpr (HWY_TARGET != HWY_SCALAR) {
    const hn::ScalableTag<Lane> full;
    const hn::CappedTag<Lane, 16 / sizeof(Lane)> narrow;
    if constexpr (sizeof(typename Op::To) == sizeof(Lane)) {
      if (rows.bypass_cache && stream_vectors<Op>(full, rows)) return true;
      // Such as a label's rows of 96 bytes. The processor joins the halves of a line.
      if constexpr (sizeof(Lane) == 1) {
        if (rows.bypass_cache && stream_vectors<Op>(hn::CappedTag<Lane, 32>(), rows)) return true;
      }
    }
    if (rows.length >= static_cast<int64_t>(hn::Lanes(full))) {
      run_vectors<Op>(full, rows);
      return true;
    }
    if (rows.length >= static_cast<int64_t>(hn::Lanes(narrow))) {
      run_vectors<Op>(narrow, rows);
      return true;
    }
  }
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int64_t i = 0; i < rows.length; ++i) {
      const auto value = load<typename Op::From>(rows.source + row * rows.source_pitch + i * sizeof(typename Op::From));
      store(Op::element(value, rows.scale), rows.target + row * rows.target_pitch + i * sizeof(typename Op::To));
    }
  }
  return true;
}

template <typename T>
struct Copy {
  using From = T;
  using To = T;
  using Lane = T;
  template <typename D>
  static HWY_INLINE void vector(D d, const std::byte* source, std::byte* target, const Scale& /*scale*/) {
    store_vector(d, load_vector(d, source), target);
  }
  static HWY_INLINE T element(T value, const Scale& /*scale*/) { return value; }
};

// The edges of chunks leave many rows that are shorter than a vector. AVX-512 moves each in one step.
template <typename T>
bool copy(const Rows& original) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const Rows rows = original;
  const hn::ScalableTag<uint8_t> d;
  const size_t bytes = rows.length * sizeof(T);
  if (bytes < hn::Lanes(d)) {
    const auto used = hn::FirstN(d, bytes);
    for (int64_t row = 0; row < rows.count; ++row) {
      prefetch_source(rows, row, sizeof(T));
      prefetch_target(rows, row, sizeof(T));
      hn::BlendedStore(hn::MaskedLoad(used, d, reinterpret_cast<const uint8_t*>(rows.source + row * rows.source_pitch)),
                       used, d, reinterpret_cast<uint8_t*>(rows.target + row * rows.target_pitch));
    }
    return true;
  }
#endif
  return run<Copy<T>>(original);
}

template <int64_t kStep>
bool copy_channel(const Rows& original) {
  const Rows rows = original;
  const hn::CappedTag<uint8_t, 32> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  // A vector takes in the other channels that follow, which the last pixel may lack.
  const int64_t in_vectors = rows.length > lanes ? rows.length - 1 : 0;
  for (int64_t row = 0; row < rows.count; ++row) {
    const auto* source = reinterpret_cast<const uint8_t*>(rows.source + row * rows.source_pitch);
    auto* target = reinterpret_cast<uint8_t*>(rows.target + row * rows.target_pitch);
    prefetch_target(rows, row, 1);
    for (int64_t i = 0; i < in_vectors; i += lanes) {
      const int64_t at = HWY_MIN(i, in_vectors - lanes);
      hn::Vec<decltype(d)> own;
      hn::Vec<decltype(d)> other;
      if constexpr (kStep == 3) {
        hn::LoadInterleaved3(d, source + at * kStep, own, other, other);
      } else {
        hn::LoadInterleaved4(d, source + at * kStep, own, other, other, other);
      }
      hn::StoreU(own, d, target + at);
    }
    for (int64_t i = in_vectors; i < rows.length; ++i) target[i] = source[i * kStep];
  }
  return true;
}

template <typename T, typename D>
HWY_INLINE void reverse_vector(D d, const std::byte* source, std::byte* target) {
  const auto turned = hn::Reverse(d, load_vector(d, source));
  if constexpr (sizeof(T) == 1) {
    store_vector(d, hn::Or(hn::ShiftLeft<8>(turned), hn::ShiftRight<8>(turned)), target);
  } else {
    store_vector(d, turned, target);
  }
}

template <typename T>
bool reverse(const Rows& original) {
  // Bytes are turned round in pairs, since not every target can do so singly.
  using Lane = std::conditional_t<sizeof(T) == 1, uint16_t, T>;
  const hn::ScalableTag<Lane> d;
  constexpr int64_t kSize = sizeof(T);
  [[maybe_unused]] const auto step = static_cast<int64_t>(hn::Lanes(d) * sizeof(Lane));
  const int64_t bytes = original.length * kSize;
  Rows rows = original;
  if (rows.source_step < 0) rows.source += kSize - bytes;
  if (rows.target_step < 0) rows.target += kSize - bytes;
  for (int64_t row = 0; row < rows.count; ++row) {
    const std::byte* source = rows.source + row * rows.source_pitch;
    std::byte* target = rows.target + row * rows.target_pitch;
    prefetch_source(rows, row, kSize);
    prefetch_target(rows, row, kSize);
    int64_t done = 0;
    if constexpr (HWY_TARGET != HWY_SCALAR) {
      for (; bytes >= step && done < bytes; done += step) {
        const int64_t at = HWY_MIN(done, bytes - step);
        reverse_vector<T>(d, source + bytes - step - at, target + at);
      }
    }
    for (; done < bytes; done += kSize) store(load<T>(source + bytes - kSize - done), target + done);
  }
  return true;
}

template <typename T>
struct Swap {
  using From = T;
  using To = T;
  using Lane = T;
  template <typename D>
  static HWY_INLINE void vector(D /*d*/, const std::byte* source, std::byte* target, const Scale& /*scale*/) {
    const hn::Repartition<uint16_t, D> pairs;
    auto v = load_vector(pairs, source);
    v = hn::Or(hn::ShiftLeft<8>(v), hn::ShiftRight<8>(v));
    if constexpr (sizeof(T) == 4) v = hn::Reverse2(pairs, v);
    if constexpr (sizeof(T) == 8) v = hn::Reverse4(pairs, v);
    store_vector(pairs, v, target);
  }
  static HWY_INLINE T element(T value, const Scale& /*scale*/) {
    return static_cast<T>(__builtin_bswap64(value) >> (64 - 8 * sizeof(T)));
  }
};

template <typename From, typename D>
HWY_INLINE auto load_as_int32(D /*d*/, const std::byte* source) {
  const auto stored = load_vector(hn::Rebind<From, D>(), source);
  if constexpr (std::is_same_v<From, int32_t>) {
    return stored;
  } else {
    return hn::PromoteTo(hn::Rebind<int32_t, D>(), stored);
  }
}

template <typename From, typename D>
HWY_INLINE auto load_as_float(D d, const std::byte* source) {
  if constexpr (std::is_same_v<From, float>) {
    return load_vector(hn::Rebind<float, D>(), source);
  } else {
    return hn::ConvertTo(hn::Rebind<float, D>(), load_as_int32<From>(d, source));
  }
}

// half_from_float, lane by lane. Highway's own demotions round differently from target to target.
template <typename Half, typename D, typename V>
HWY_INLINE auto half_bits(D /*d*/, V floats) {
  constexpr bool kBrain = std::is_same_v<Half, BFloat16>;
  const hn::Rebind<int32_t, D> di;
  const hn::Rebind<float, D> df;
  const auto one = hn::Set(di, 1);
  const auto raw = hn::BitCast(di, floats);
  const auto magnitude = hn::And(raw, hn::Set(di, 0x7fffffff));
  const auto bits = hn::Min(magnitude, hn::Set(di, kBrain ? kMaxBFloat16Bits : kMaxFloat16Bits));
  auto half = bits;
  if constexpr (kBrain) {
    half = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(di, 0x7fff)), hn::And(hn::ShiftRight<16>(bits), one)));
  } else {
    const auto rebiased = hn::Sub(bits, hn::Set(di, kFloat16Rebias - 0xfff));
    const auto normal = hn::ShiftRight<13>(hn::Add(rebiased, hn::And(hn::ShiftRight<13>(bits), one)));
    const auto shift = hn::Set(df, 0.5F);
    const auto subnormal = hn::Sub(hn::BitCast(di, hn::Add(hn::BitCast(df, bits), shift)), hn::BitCast(di, shift));
    half = hn::IfThenElse(hn::Lt(bits, hn::Set(di, kMinNormalFloat16Bits)), subnormal, normal);
  }
  const auto infinity = hn::Set(di, kInfinityBits);
  half = hn::IfThenElse(hn::Eq(magnitude, infinity), hn::Set(di, kBrain ? 0x7f80 : 0x7c00), half);
  half = hn::IfThenElse(hn::Gt(magnitude, infinity), hn::Set(di, kBrain ? 0x7fc0 : 0x7e00), half);
  return hn::DemoteTo(hn::Rebind<uint16_t, D>(), hn::Or(half, hn::And(hn::ShiftRight<16>(raw), hn::Set(di, 0x8000))));
}

template <typename FromType, typename ToType>
struct Convert {
  using From = FromType;
  using To = ToType;
  using Lane = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
  template <typename D>
  static HWY_INLINE void vector(D d, const std::byte* source, std::byte* target, const Scale& /*scale*/) {
    if constexpr (kIsHalf<To>) {
      store_vector(hn::Rebind<uint16_t, D>(), half_bits<To>(d, load_as_float<From>(d, source)), target);
    } else if constexpr (std::is_same_v<To, float>) {
      store_vector(hn::Rebind<float, D>(), load_as_float<From>(d, source), target);
    } else if constexpr (std::is_same_v<To, int16_t>) {
      store_vector(hn::Rebind<To, D>(), hn::DemoteTo(hn::Rebind<To, D>(), load_as_int32<From>(d, source)), target);
    } else if constexpr (std::is_same_v<To, int32_t>) {
      store_vector(d, load_as_int32<From>(d, source), target);
    } else {
      store_vector(d, hn::PromoteTo(d, load_as_int32<From>(d, source)), target);
    }
  }
  static HWY_INLINE To element(From value, const Scale& /*scale*/) { return cast_value<To>(value); }
};

// As masks and indexes read labels.
struct ByteToBool {
  using From = uint8_t;
  using To = uint8_t;
  using Lane = uint8_t;
  template <typename D>
  static HWY_INLINE void vector(D d, const std::byte* source, std::byte* target, const Scale& /*scale*/) {
    store_vector(d, hn::Min(load_vector(d, source), hn::Set(d, 1)), target);
  }
  static HWY_INLINE uint8_t element(uint8_t value, const Scale& /*scale*/) { return value == 0 ? 0 : 1; }
};

#if HWY_HAVE_FLOAT64
template <typename FromType>
struct ScaleToFloat {
  using From = FromType;
  using To = float;
  using Lane = double;
  template <typename D>
  static HWY_INLINE void vector(D d, const std::byte* source, std::byte* target, const Scale& scale) {
    const auto stored = hn::PromoteTo(d, load_as_int32<From>(d, source));
    const auto value = hn::Add(hn::Mul(stored, hn::Set(d, scale.slope)), hn::Set(d, scale.intercept));
    const auto largest = hn::Set(d, std::numeric_limits<float>::max());
    const auto finite = hn::Min(hn::Max(value, hn::Neg(largest)), largest);
    const auto infinite = hn::Eq(hn::Abs(value), hn::Set(d, std::numeric_limits<double>::infinity()));
    const hn::Rebind<float, D> df;
    store_vector(df, hn::DemoteTo(df, hn::IfThenElse(infinite, value, finite)), target);
  }
  static HWY_INLINE float element(From value, const Scale& scale) {
    return scaled_value(value, scale.slope, scale.intercept);
  }
};
#endif

Kernel copy_kernel(int64_t element_size) {
  constexpr std::array kBySize{copy<uint8_t>, copy<uint16_t>, copy<uint32_t>, copy<uint64_t>};
  return kBySize.at(std::countr_zero(static_cast<uint64_t>(element_size)));
}
Kernel channel_kernel(int64_t source_step) { return source_step == 3 ? copy_channel<3> : copy_channel<4>; }
Kernel reverse_kernel(int64_t element_size) {
  constexpr std::array kBySize{reverse<uint8_t>, reverse<uint16_t>, reverse<uint32_t>, reverse<uint64_t>};
  return kBySize.at(std::countr_zero(static_cast<uint64_t>(element_size)));
}
Kernel swap_kernel(int64_t element_size) {
  if (element_size == 2) return run<Swap<uint16_t>>;
  return element_size == 4 ? run<Swap<uint32_t>> : run<Swap<uint64_t>>;
}

template <typename From>
Kernel convert_from(DType to) {
  // int32 would be rounded twice on its way through float32.
  if constexpr (!std::is_same_v<From, int32_t>) {
    if (to == DType::kFloat16) return run<Convert<From, Float16>>;
    if (to == DType::kBFloat16) return run<Convert<From, BFloat16>>;
  }
  if constexpr (sizeof(From) == 1) {
    if (to == DType::kInt16) return run<Convert<From, int16_t>>;
  }
  if constexpr (std::is_integral_v<From>) {
    if (to == DType::kFloat32) return run<Convert<From, float>>;
    if (to == DType::kInt32) return run<Convert<From, int32_t>>;
    if (to == DType::kInt64) return run<Convert<From, int64_t>>;
  }
  return nullptr;
}

Kernel convert_kernel(DType from, DType to) {
  if (to == DType::kBool && size_of(from) == 1) return run<ByteToBool>;
  if (from == DType::kInt8) return convert_from<int8_t>(to);
  if (from == DType::kUInt8) return convert_from<uint8_t>(to);
  if (from == DType::kInt16) return convert_from<int16_t>(to);
  if (from == DType::kUInt16) return convert_from<uint16_t>(to);
  if (from == DType::kInt32) return convert_from<int32_t>(to);
  return from == DType::kFloat32 ? convert_from<float>(to) : nullptr;
}

Kernel scale_kernel([[maybe_unused]] DType from) {
#if HWY_HAVE_FLOAT64
  if (from == DType::kUInt8) return run<ScaleToFloat<uint8_t>>;
  if (from == DType::kInt16) return run<ScaleToFloat<int16_t>>;
  if (from == DType::kUInt16) return run<ScaleToFloat<uint16_t>>;
  if (from == DType::kInt32) return run<ScaleToFloat<int32_t>>;
#endif
  return nullptr;
}

}  // namespace patchfeed::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace patchfeed {

HWY_EXPORT(copy_kernel);
HWY_EXPORT(reverse_kernel);
HWY_EXPORT(channel_kernel);
HWY_EXPORT(swap_kernel);
HWY_EXPORT(convert_kernel);
HWY_EXPORT(scale_kernel);

Kernel simd_copy_kernel(int64_t element_size) { return HWY_DYNAMIC_DISPATCH(copy_kernel)(element_size); }
Kernel simd_reverse_kernel(int64_t element_size) { return HWY_DYNAMIC_DISPATCH(reverse_kernel)(element_size); }
Kernel simd_channel_kernel(int64_t source_step) { return HWY_DYNAMIC_DISPATCH(channel_kernel)(source_step); }
Kernel simd_swap_kernel(int64_t element_size) { return HWY_DYNAMIC_DISPATCH(swap_kernel)(element_size); }
Kernel simd_convert_kernel(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(convert_kernel)(from, to); }
Kernel simd_scale_kernel(DType from) { return HWY_DYNAMIC_DISPATCH(scale_kernel)(from); }

}  // namespace patchfeed
#endif
