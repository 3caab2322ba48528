// Highway compiles this file once for each instruction set, and picks one at run time.
#include "kernels/blend_kernels.h"

#include <array>
#include <cstring>
#include <limits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/blend_kernels.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace patchfeed::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
namespace {

// A row is done in wide vectors, then narrow ones, then single values, so that a short one stays quick.
using Wide = hn::CappedTag<float, 16>;
using Narrow = hn::CappedTag<float, 4>;
using Single = hn::CappedTag<float, 1>;

HWY_INLINE float* row_of(RowsOut rows, int64_t row) { return reinterpret_cast<float*>(rows.data + row * rows.pitch); }
HWY_INLINE const float* row_of(RowsIn rows, int64_t row) {
  return reinterpret_cast<const float*>(rows.data + row * rows.pitch);
}

// These two go on from `at` for as long as whole vectors fit.
template <typename D>
HWY_INLINE void blend_some(D d, float* means, const float* values, const float* shares, int64_t& at, int64_t length) {
  for (const auto lanes = static_cast<int64_t>(hn::Lanes(d)); at + lanes <= length; at += lanes) {
    const auto from = hn::LoadU(d, means + at);
    const auto to = hn::LoadU(d, values + at);
    const auto share = hn::LoadU(d, shares + at);
    const auto is_infinite = hn::Eq(hn::Abs(from), hn::Set(d, std::numeric_limits<float>::infinity()));
    auto mean = hn::Add(from, hn::IfThenElse(is_infinite, to, hn::Mul(hn::Sub(to, from), share)));
    mean = hn::IfThenElse(hn::Or(hn::Eq(from, to), hn::Eq(share, hn::Zero(d))), from, mean);
    hn::StoreU(hn::IfThenElse(hn::Eq(share, hn::Set(d, 1)), to, mean), d, means + at);
  }
}

template <typename D>
HWY_INLINE bool keep_some(D d, float* best, float* winners, const float* values, float number, int64_t& at,
                          int64_t length) {
  auto found = hn::FirstN(d, 0);
  for (const auto lanes = static_cast<int64_t>(hn::Lanes(d)); at + lanes <= length; at += lanes) {
    const auto value = hn::LoadU(d, values + at);
    const auto highest = hn::LoadU(d, best + at);
    const auto wins = hn::Gt(value, highest);
    found = hn::Or(found, hn::IsNaN(value));
    hn::StoreU(hn::IfThenElse(wins, value, highest), d, best + at);
    hn::StoreU(hn::IfThenElse(wins, hn::Set(d, number), hn::LoadU(d, winners + at)), d, winners + at);
  }
  return !hn::AllFalse(d, found);
}

}  // namespace

void blend_all(RowsOut means, RowsIn values, RowsIn shares, int64_t rows, int64_t length) {
  for (int64_t row = 0; row < rows; ++row) {
    int64_t at = 0;
    blend_some(Wide(), row_of(means, row), row_of(values, row), row_of(shares, row), at, length);
    blend_some(Narrow(), row_of(means, row), row_of(values, row), row_of(shares, row), at, length);
    blend_some(Single(), row_of(means, row), row_of(values, row), row_of(shares, row), at, length);
  }
}

bool keep_all(RowsOut best, RowsOut winners, RowsIn values, float number, int64_t rows, int64_t length) {
  bool found = false;
  for (int64_t row = 0; row < rows; ++row) {
    int64_t at = 0;
    found |= keep_some(Wide(), row_of(best, row), row_of(winners, row), row_of(values, row), number, at, length);
    found |= keep_some(Narrow(), row_of(best, row), row_of(winners, row), row_of(values, row), number, at, length);
    found |= keep_some(Single(), row_of(best, row), row_of(winners, row), row_of(values, row), number, at, length);
  }
  return found;
}

// `size` is a multiple of 64, and so is the address `to` if it `streams`. Returns the OR of (word & mask) + addend.
uint64_t copy_lines(const std::byte* from, std::byte* to, size_t size, uint64_t mask, uint64_t addend, bool streams) {
  const hn::CappedTag<uint64_t, 8> d;
  auto sums = hn::Zero(d);
  for (size_t at = 0; at < size; at += hn::Lanes(d) * sizeof(uint64_t)) {
    // Copied as bytes, since neither side need be aligned.
    auto words = hn::Zero(d);
    std::memcpy(static_cast<void*>(&words), from + at, sizeof words);
    sums = hn::Or(sums, hn::Add(hn::And(words, hn::Set(d, mask)), hn::Set(d, addend)));
    if (streams) {
      hn::Stream(words, d, reinterpret_cast<uint64_t*>(to + at));
    } else {
      std::memcpy(to + at, &words, sizeof words);
    }
  }
  if (streams) hwy::FlushStream();
  std::array<uint64_t, 8> lanes{};
  hn::StoreU(sums, d, lanes.data());
  uint64_t all = 0;
  for (const uint64_t lane : lanes) all |= lane;
  return all;
}

}  // namespace patchfeed::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace patchfeed {
namespace {

// In a word of such floats: their sign bits, and their fractions' bits. Only a NaN's magnitude carries into the sign
// when the latter are added.
std::pair<uint64_t, uint64_t> signs_and_fractions(DType dtype) {
  if (dtype == DType::kFloat16) return {0x8000'8000'8000'8000, 0x03ff'03ff'03ff'03ff};
  if (dtype == DType::kBFloat16) return {0x8000'8000'8000'8000, 0x007f'007f'007f'007f};
  if (dtype == DType::kFloat32) return {0x8000'0000'8000'0000, 0x007f'ffff'007f'ffff};
  if (dtype == DType::kFloat64) return {0x8000'0000'0000'0000, 0x000f'ffff'ffff'ffff};
  return {0, 0};
}

}  // namespace

HWY_EXPORT(blend_all);
HWY_EXPORT(keep_all);
HWY_EXPORT(copy_lines);

void blend_rows(RowsOut means, RowsIn values, RowsIn shares, int64_t rows, int64_t length) {
  HWY_DYNAMIC_DISPATCH(blend_all)(means, values, shares, rows, length);
}

bool keep_highest(RowsOut best, RowsOut winners, RowsIn values, float number, int64_t rows, int64_t length) {
  return HWY_DYNAMIC_DISPATCH(keep_all)(best, winners, values, number, rows, length);
}

bool copy_and_find_nan(std::span<const std::byte> from, std::byte* to, DType dtype) {
  constexpr size_t kLine = 64;
  constexpr size_t kLargeBytes = size_t{4} << 20;
  const auto [signs, fractions] = signs_and_fractions(dtype);
  const size_t whole = from.size() / kLine * kLine;
  const bool streams = whole >= kLargeBytes && reinterpret_cast<uintptr_t>(to) % kLine == 0;
  uint64_t sums = HWY_DYNAMIC_DISPATCH(copy_lines)(from.data(), to, whole, ~signs, fractions, streams);
  std::array<uint64_t, kLine / sizeof(uint64_t)> rest{};
  std::memcpy(rest.data(), from.data() + whole, from.size() - whole);
  std::memcpy(to + whole, rest.data(), from.size() - whole);
  for (const uint64_t word : rest) sums |= (word & ~signs) + fractions;
  return (sums & signs) != 0;
}

}  // namespace patchfeed
#endif
