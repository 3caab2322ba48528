// What the kernels on floats share. Highway includes it anew for each instruction set, so its guard toggles.
#if defined(PATCHFEED_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef PATCHFEED_VECTORS_INL
#undef PATCHFEED_VECTORS_INL
#else
#define PATCHFEED_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cstring>
#include <numbers>

#include "kernels/float_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace patchfeed::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kMaxLanes = Taps::kLanes;
using Floats = hn::CappedTag<float, kMaxLanes>;
using Ints = hn::Rebind<int32_t, Floats>;
using Vector = hn::Vec<Floats>;

HWY_INLINE Vector all(float value) { return hn::Set(Floats(), value); }

// Min and Max treat NaN and signed zeros differently from target to target.
HWY_INLINE Vector clamped(Vector x, Vector low, Vector high) {
  return hn::IfThenElse(hn::Lt(x, low), low, hn::IfThenElse(hn::Gt(x, high), high, x));
}

// Exact at both ends.
HWY_INLINE Vector mixed(Vector from, Vector to, Vector fraction) {
  return hn::Add(hn::Mul(from, hn::Sub(all(1), fraction)), hn::Mul(to, fraction));
}

// Loads and stores that stop at the end of a span.
HWY_INLINE Vector load_up_to(const float* values, size_t count) {
  if (HWY_LIKELY(count >= hn::Lanes(Floats()))) return hn::LoadU(Floats(), values);
  std::array<float, kMaxLanes> padded{};
  std::memcpy(padded.data(), values, count * sizeof(float));
  return hn::LoadU(Floats(), padded.data());
}

HWY_INLINE void store_up_to(Vector vector, float* values, size_t count) {
  if (HWY_LIKELY(count >= hn::Lanes(Floats()))) return hn::StoreU(vector, Floats(), values);
  std::array<float, kMaxLanes> padded;
  hn::StoreU(vector, Floats(), padded.data());
  std::memcpy(values, padded.data(), count * sizeof(float));
}

template <size_t kTerms>
HWY_INLINE Vector polynomial(Vector x, const std::array<float, kTerms>& highest_first) {
  Vector sum = all(highest_first[0]);
#pragma GCC unroll 8
  for (size_t i = 1; i < kTerms; ++i) sum = hn::Add(hn::Mul(sum, x), all(highest_first[i]));
  return sum;
}

// For positive, normal numbers.
HWY_INLINE Vector binary_log(Vector x) {
  constexpr int32_t kRootHalfBits = 0x3f3504f3;
  const Floats d;
  const Ints di;
  // x = m * 2^e with m near 1, and ln m = 2 atanh((m - 1) / (m + 1)).
  const auto bits = hn::BitCast(di, x);
  const auto e = hn::ShiftRight<23>(hn::Sub(bits, hn::Set(di, kRootHalfBits)));
  const Vector m = hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(e)));
  const Vector t = hn::Div(hn::Sub(m, all(1)), hn::Add(m, all(1)));
  const Vector atanh = hn::Mul(t, polynomial<4>(hn::Mul(t, t), {1.0F / 7, 1.0F / 5, 1.0F / 3, 1}));
  return hn::Add(hn::ConvertTo(d, e), hn::Mul(atanh, all(2 / std::numbers::ln2_v<float>)));
}

// It saturates among the normal numbers.
HWY_INLINE Vector two_to_the(Vector exponent) {
  const Ints di;
  const Vector y = clamped(exponent, all(-126), all(126));
  const Vector whole = hn::Floor(hn::Add(y, all(0.5F)));
  const Vector rest = polynomial<7>(hn::Mul(hn::Sub(y, whole), all(std::numbers::ln2_v<float>)),
                                    {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1});
  return hn::Mul(rest, hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::Add(hn::ConvertTo(di, whole), hn::Set(di, 127)))));
}

}  // namespace patchfeed::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
