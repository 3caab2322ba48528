// Highway compiles this file once for each instruction set, and picks one at run time.
#include "kernels/float_kernels.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/float_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/vectors_inl.h"

HWY_BEFORE_NAMESPACE();
namespace patchfeed::HWY_NAMESPACE {

void locate_anywhere(const Taps& base, int32_t corner_offset, int32_t nearest_offset, std::span<const Walk> walks,
                     int length, Taps& out) {
  const Floats d;
  const Ints di;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  for (int j = 0; j < length; j += lanes) {
    const Vector place = hn::ConvertTo(d, hn::Iota(di, j));
    // Whole numbers below 2^24, so floats add them exactly.
    Vector corner = hn::Zero(d);
    Vector nearest = hn::Zero(d);
    auto outside = hn::RebindMask(d, hn::Lt(hn::Load(di, &base.nearest[j]), hn::Zero(di)));
    for (const Walk& walk : walks) {
      Vector x = hn::Add(all(walk.start), hn::Mul(place, all(walk.step)));
      if (walk.shift != nullptr) x = hn::Add(x, hn::LoadU(d, walk.shift + j));
      outside = hn::Or(outside, hn::Or(hn::Lt(x, all(walk.inside_from)), hn::Ge(x, all(walk.inside_to))));
      if (walk.period != 0) {
        const Vector period = all(walk.period);
        const Vector from_mirror = hn::Sub(x, all(walk.mirror));
        const Vector periods = hn::Floor(hn::Add(hn::Div(from_mirror, period), all(0.5F)));
        x = hn::Add(all(walk.mirror), hn::CopySign(hn::Sub(from_mirror, hn::Mul(periods, period)), period));
      }
      x = clamped(x, all(walk.lowest), all(walk.highest));
      const Vector below = hn::Min(hn::Floor(x), all(walk.last_corner));
      hn::Store(hn::Sub(x, below), d, &out.fraction[walk.axis][j]);
      corner = hn::Add(corner, hn::Mul(below, all(walk.stride)));
      nearest = hn::Add(nearest, hn::Mul(hn::Floor(hn::Add(x, all(0.5F))), all(walk.stride)));
    }
    hn::Store(hn::Add(hn::Add(hn::Load(di, &base.corner[j]), hn::Set(di, corner_offset)), hn::ConvertTo(di, corner)),
              di, &out.corner[j]);
    const auto inside =
        hn::Add(hn::Add(hn::Load(di, &base.nearest[j]), hn::Set(di, nearest_offset)), hn::ConvertTo(di, nearest));
    hn::Store(hn::IfThenElse(hn::RebindMask(di, outside), hn::Set(di, -1), inside), di, &out.nearest[j]);
  }
}

// Rounding keeps positions in order, so the row's ends bound them all.
HWY_INLINE bool is_inside(const Walk& walk, int length) {
  const float end = walk.start + static_cast<float>(length - 1) * walk.step;
  const float reach = walk.shift != nullptr ? walk.reach : 0;
  return walk.period == 0 && std::min(walk.start, end) - reach >= std::max(walk.lowest, walk.inside_from) &&
         std::max(walk.start, end) + reach < std::min(walk.highest, walk.inside_to);
}

// The same bits as locate_anywhere, for the usual row, in which nothing is folded, clamped or outside.
template <size_t kWalks, bool kBlends, bool kShifts>
void locate_inside(const Taps& base, int32_t corner_offset, int32_t nearest_offset, std::span<const Walk> walks,
                   int length, Taps& out) {
  const Floats d;
  const Ints di;
  // Copies, which stores cannot alias, so that they stay in registers.
  std::array<float, kWalks> starts;
  std::array<float, kWalks> steps;
  std::array<float, kWalks> strides;
  std::array<float*, kWalks> fractions;
  std::array<const float*, kWalks> shifts;
#pragma GCC unroll 4
  for (size_t i = 0; i < kWalks; ++i) {
    starts[i] = walks[i].start;
    steps[i] = walks[i].step;
    strides[i] = walks[i].stride;
    shifts[i] = walks[i].shift;
    fractions[i] = out.fraction[walks[i].axis].data();
  }
  const auto lanes = static_cast<int>(hn::Lanes(d));
  Vector next = hn::Iota(d, 0);
  for (int j = 0; j < length; j += lanes, next = hn::Add(next, all(static_cast<float>(lanes)))) {
    const Vector place = hn::Min(next, all(static_cast<float>(length - 1)));
    Vector corner = all(static_cast<float>(corner_offset));
    Vector nearest = all(static_cast<float>(nearest_offset));
#pragma GCC unroll 4
    for (size_t i = 0; i < kWalks; ++i) {
      Vector x = hn::Add(all(starts[i]), hn::Mul(place, all(steps[i])));
      // Beyond the row's end, a shift may be anything.
      if constexpr (kShifts) x = hn::Add(x, hn::IfThenElseZero(hn::Eq(place, next), hn::LoadU(d, shifts[i] + j)));
      nearest = hn::Add(nearest, hn::Mul(hn::Floor(hn::Add(x, all(0.5F))), all(strides[i])));
      if constexpr (kBlends) {
        const Vector below = hn::Floor(x);
        hn::Store(hn::Sub(x, below), d, fractions[i] + j);
        corner = hn::Add(corner, hn::Mul(below, all(strides[i])));
      }
    }
    if constexpr (kBlends) {
      hn::Store(hn::Add(hn::Load(di, &base.corner[j]), hn::NearestInt(corner)), di, &out.corner[j]);
    }
    const auto own = hn::Load(di, &base.nearest[j]);
    hn::Store(hn::Or(hn::Add(own, hn::NearestInt(nearest)), hn::BroadcastSignBit(own)), di, &out.nearest[j]);
  }
}

template <bool kBlends>
void locate(const Taps& base, int32_t corner_offset, int32_t nearest_offset, std::span<const Walk> walks, int length,
            Taps& out) {
  static constexpr std::array kStraight{locate_inside<0, kBlends, false>, locate_inside<1, kBlends, false>,
                                        locate_inside<2, kBlends, false>, locate_inside<3, kBlends, false>};
  static constexpr std::array kShifted{locate_inside<2, kBlends, true>, locate_inside<3, kBlends, true>};
  bool is_usual = walks.size() < kStraight.size();
  size_t shifted = 0;
  for (const Walk& walk : walks) {
    is_usual &= is_inside(walk, length);
    shifted += walk.shift != nullptr ? 1 : 0;
  }
  FloatKernels::Locate way = locate_anywhere;
  if (is_usual && shifted == 0) way = kStraight[walks.size()];
  if (is_usual && shifted >= 2 && shifted == walks.size()) way = kShifted[shifted - 2];
  way(base, corner_offset, nearest_offset, walks, length, out);
}

// For each of a vector's outputs, the voxel at its offset from each of `corners`, and the next one in the row. The two
// come with one plain load, which beats two lanes of a gather instruction.
template <size_t kCorners>
HWY_INLINE void gather_pairs(const std::array<const float*, kCorners>& corners, const int32_t* offsets,
                             std::array<Vector, kCorners>& from, std::array<Vector, kCorners>& to) {
  const Floats d;
#if HWY_TARGET == HWY_SCALAR
  for (size_t i = 0; i < kCorners; ++i) {
    from[i] = hn::Set(d, corners[i][*offsets]);
    to[i] = hn::Set(d, corners[i][*offsets + 1]);
  }
#else
  const hn::Repartition<double, Floats> dp;
  constexpr size_t kPairs = hn::MaxLanes(dp);
  std::array<std::array<hn::Vec<decltype(dp)>, kCorners>, 2> halves;
#pragma GCC unroll 16
  for (size_t step = 0; step < 2 * kPairs; ++step) {
    const size_t lane = 2 * kPairs - 1 - step;
    const int64_t offset = offsets[lane];
    const auto so_far = hn::FirstN(dp, lane % kPairs + 1);
#pragma GCC unroll 8
    for (size_t i = 0; i < kCorners; ++i) {
      double pair = 0;
      std::memcpy(&pair, corners[i] + offset, sizeof pair);
      auto& half = halves[lane / kPairs][i];
      half = step % kPairs == 0 ? hn::Set(dp, pair) : hn::IfThenElse(so_far, hn::Set(dp, pair), half);
    }
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < kCorners; ++i) {
    from[i] = hn::ConcatEven(d, hn::BitCast(d, halves[1][i]), hn::BitCast(d, halves[0][i]));
    to[i] = hn::ConcatOdd(d, hn::BitCast(d, halves[1][i]), hn::BitCast(d, halves[0][i]));
  }
#endif
}

// The same for outputs that lie close together in one row of the block, which a few loads and shuffles serve. False if
// they do not.
template <size_t kCorners>
HWY_INLINE bool shuffle_pairs(const std::array<const float*, kCorners>& corners, const int32_t* offsets,
                              std::array<Vector, kCorners>& from, std::array<Vector, kCorners>& to) {
  const Floats d;
  const Ints di;
  const auto lanes = static_cast<int32_t>(hn::Lanes(d));
  const int32_t first = std::min(offsets[0], offsets[lanes - 1]);
  const auto places = hn::Sub(hn::Load(di, offsets), hn::Set(di, first));
  if (!hn::AllTrue(di, hn::Eq(hn::And(places, hn::Set(di, -2 * lanes)), hn::Zero(di)))) return false;
  const auto is_near = hn::RebindMask(d, hn::Lt(places, hn::Set(di, lanes)));
  const auto within = hn::IndicesFromVec(d, hn::And(places, hn::Set(di, lanes - 1)));
  const auto shuffled = [&](const float* row) HWY_ATTR {
    return hn::IfThenElse(is_near, hn::TableLookupLanes(hn::LoadU(d, row), within),
                          hn::TableLookupLanes(hn::LoadU(d, row + lanes), within));
  };
#pragma GCC unroll 8
  for (size_t i = 0; i < kCorners; ++i) {
    from[i] = shuffled(corners[i] + first);
    to[i] = shuffled(corners[i] + first + 1);
  }
  return true;
}

template <int kAxes>
void blend_on(const float* block, const Taps& taps, const BlendAxes& blend, std::span<float> out) {
  constexpr size_t kCorners = 1 << kAxes;
  const Floats d;
  const Ints di;
  std::array<const float*, kCorners> corners{block};
#pragma GCC unroll 3
  for (int axis = 0; axis < kAxes; ++axis) {
#pragma GCC unroll 4
    for (int i = 0; i < 1 << axis; ++i) corners[(1 << axis) + i] = corners[i] + blend.strides[axis];
  }
  for (size_t j = 0; j < out.size(); j += hn::Lanes(d)) {
    std::array<Vector, kCorners> values;
    std::array<Vector, kCorners> next;
    if (!blend.is_level || !shuffle_pairs(corners, &taps.corner[j], values, next)) {
      gather_pairs(corners, &taps.corner[j], values, next);
    }
    if (blend.along_rows) {
      const Vector fraction = hn::Load(d, &taps.fraction[blend.last_axis][j]);
#pragma GCC unroll 8
      for (size_t i = 0; i < kCorners; ++i) values[i] = mixed(values[i], next[i], fraction);
    }
#pragma GCC unroll 3
    for (int axis = 0; axis < kAxes; ++axis) {
      const Vector fraction = hn::Load(d, &taps.fraction[blend.axes[axis]][j]);
#pragma GCC unroll 4
      for (size_t i = 0; i < kCorners >> (axis + 1); ++i) values[i] = mixed(values[2 * i], values[2 * i + 1], fraction);
    }
    const Vector value = values[0];
    const auto outside = hn::RebindMask(d, hn::Lt(hn::Load(di, &taps.nearest[j]), hn::Zero(di)));
    store_up_to(hn::IfThenElse(outside, all(kOutside), value), &out[j], out.size() - j);
    if (HWY_LIKELY(hn::AllFalse(d, hn::AndNot(outside, hn::IsNaN(value))))) continue;
    for (size_t i = j; i < std::min(out.size(), j + hn::Lanes(d)); ++i) {
      if (std::isnan(out[i]) && taps.nearest[i] >= 0) out[i] = block[taps.nearest[i]];
    }
  }
}

void blend(const float* block, const Taps& taps, const BlendAxes& blend, std::span<float> out) {
  constexpr std::array kByCount{blend_on<0>, blend_on<1>, blend_on<2>, blend_on<3>};
  kByCount.at(blend.count)(block, taps, blend, out);
}

// A vector of control points along the row, each summed over the last kAxes of the outer axes.
template <int kAxes>
HWY_INLINE Vector sum_outer(const float* controls, const SplineRow& row) {
  if constexpr (kAxes == 0) {
    return hn::LoadU(Floats(), controls);
  } else {
    const int axis = row.outer_axes - kAxes;
    const Support& own = row.outer[axis];
    Vector sum = hn::Zero(Floats());
    for (int k = 0; k < own.count; ++k) {
      const Vector inner = sum_outer<kAxes - 1>(controls + (own.first + k) * row.strides[axis], row);
      sum = hn::Add(sum, hn::Mul(all(own.weights[k]), inner));
    }
    return sum;
  }
}

template <int kAxes>
void spline_on(const float* grid, const SplineRow& row, float* out) {
  const Floats d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  // Without the last axis among its own, the spline has one control point along a row.
  const bool is_flat = row.weights[1][0] == 0;
  std::array<float, std::max<size_t>(kMaxLanes, 4)> line{};
  int line_start = 0;
  int line_end = 0;
  for (int number = 0; number < row.segment_count; ++number) {
    const SplineRow::Segment& segment = row.segments[number];
    if (segment.first + 4 > line_end) {
      line_start = segment.first;
      for (line_end = line_start; line_end < line_start + 4; line_end += lanes) {
        hn::StoreU(sum_outer<kAxes>(grid + line_end, row), d, &line[line_end - line_start]);
      }
    }
    const float* controls = &line[segment.first - line_start];
    // The next segment overwrites what this one spills.
    for (int j = segment.start; j < row.segments[number + 1].start; j += lanes) {
      Vector sum = hn::Mul(all(controls[0]), hn::LoadU(d, &row.weights[0][j]));
#pragma GCC unroll 3
      for (int k = 1; k < 4; ++k) {
        if (!is_flat) sum = hn::Add(sum, hn::Mul(all(controls[k]), hn::LoadU(d, &row.weights[k][j])));
      }
      hn::StoreU(sum, d, out + j);
    }
  }
}

void spline(const float* grid, const SplineRow& row, float* out) {
  constexpr std::array kByCount{spline_on<0>, spline_on<1>, spline_on<2>, spline_on<3>};
  kByCount.at(row.outer_axes)(grid, row, out);
}

HWY_INLINE Vector combined(std::span<const float* const> rows, const float* weights, Vector own, size_t j,
                           size_t left) {
  Vector sum = hn::Zero(Floats());
  for (size_t k = 0; k < rows.size(); ++k) {
    const Vector value = load_up_to(rows[k] + j, left);
    sum = hn::Add(sum, hn::Mul(all(weights[k]), hn::IfThenElse(hn::IsNaN(value), own, value)));
  }
  return hn::IfThenElse(hn::IsNaN(own), own, sum);
}

void combine(std::span<const float* const> rows, const float* weights, const float* center, std::span<float> out) {
  const Floats d;
  const size_t lanes = hn::Lanes(d);
  size_t j = 0;
  // Four sums at once, which do not wait for each other. Only where they meet a NaN are they made again with care.
  for (; j + 4 * lanes <= out.size(); j += 4 * lanes) {
    std::array<Vector, 4> sums{hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (size_t k = 0; k < rows.size(); ++k) {
#pragma GCC unroll 4
      for (size_t i = 0; i < sums.size(); ++i) {
        sums[i] = hn::Add(sums[i], hn::Mul(all(weights[k]), hn::LoadU(d, rows[k] + j + i * lanes)));
      }
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < sums.size(); ++i) {
      const size_t at = j + i * lanes;
      const Vector own = center != nullptr ? hn::LoadU(d, center + at) : hn::Zero(d);
      const bool is_clean = hn::AllFalse(d, hn::Or(hn::IsNaN(sums[i]), hn::IsNaN(own)));
      hn::StoreU(is_clean ? sums[i] : combined(rows, weights, own, at, lanes), d, &out[at]);
    }
  }
  for (; j < out.size(); j += lanes) {
    const size_t left = out.size() - j;
    const Vector own = center != nullptr ? load_up_to(center + j, left) : hn::Zero(d);
    store_up_to(combined(rows, weights, own, j, left), &out[j], left);
  }
}

void rescale(std::span<float> values, const Rescale& original) {
  const Rescale by = original;  // stores could alias the original
  for (size_t j = 0; j < values.size(); j += hn::Lanes(Floats())) {
    const Vector x = clamped(load_up_to(&values[j], values.size() - j), all(by.low), all(by.high));
    const Vector unit = hn::Div(hn::Sub(x, all(by.subtract)), all(by.divide));
    store_up_to(hn::Add(hn::Mul(unit, all(by.multiply)), all(by.add)), &values[j], values.size() - j);
  }
}

void power(std::span<float> values, float exponent) {
  for (size_t j = 0; j < values.size(); j += hn::Lanes(Floats())) {
    const Vector given = load_up_to(&values[j], values.size() - j);
    const auto usable = hn::Ge(given, all(std::numeric_limits<float>::min()));
    const Vector raised = two_to_the(hn::Mul(binary_log(hn::IfThenElse(usable, given, all(1))), all(exponent)));
    store_up_to(hn::IfThenElse(usable, raised, hn::IfThenElseZero(hn::IsNaN(given), given)), &values[j],
                values.size() - j);
  }
}

void shade(std::span<float> values, const std::array<float, 4>& cubic, float start, float step) {
  const Floats d;
  for (size_t j = 0; j < values.size(); j += hn::Lanes(d)) {
    const Vector x =
        hn::Add(all(start), hn::Mul(hn::ConvertTo(d, hn::Iota(Ints(), static_cast<int32_t>(j))), all(step)));
    const Vector shaded = hn::Mul(load_up_to(&values[j], values.size() - j), two_to_the(polynomial(x, cubic)));
    store_up_to(shaded, &values[j], values.size() - j);
  }
}

// Value i goes to partial sum i % kColumns, whatever the vectors' width. Unless kSkips, a value that is not finite
// spoils the sums.
template <bool kSkips>
Sums sum_columns(std::span<const float> values, double shift) {
  constexpr size_t kColumns = 8;
  const hn::CappedTag<double, kColumns> d;
  const hn::Rebind<float, decltype(d)> df;
  const size_t whole = values.size() / kColumns * kColumns;
  std::array<float, kColumns> tail;
  tail.fill(kOutside);
  std::copy(values.begin() + static_cast<ptrdiff_t>(whole), values.end(), tail.begin());

  Sums total;
  for (size_t column = 0; column < kColumns; column += hn::Lanes(d)) {
    auto first = hn::Zero(d);
    auto second = hn::Zero(d);
    auto lowest = hn::Set(d, Sums().lowest);
    auto highest = hn::Set(d, Sums().highest);
    size_t i = 0;
    for (; !kSkips && i < whole; i += kColumns) {
      const auto value = hn::PromoteTo(d, hn::LoadU(df, &values[i + column]));
      const auto shifted = hn::Sub(value, hn::Set(d, shift));
      first = hn::Add(first, shifted);
      second = hn::Add(second, hn::Mul(shifted, shifted));
      lowest = hn::Min(lowest, value);
      highest = hn::Max(highest, value);
    }
    const size_t rows_done = i / kColumns;
    auto count = hn::Set(d, static_cast<double>(rows_done));
    for (; i <= whole; i += kColumns) {
      const auto value = hn::PromoteTo(d, hn::LoadU(df, (i < whole ? &values[i] : tail.data()) + column));
      const auto finite = hn::Lt(hn::Abs(value), hn::Set(d, Sums().lowest));
      const auto shifted = hn::IfThenElseZero(finite, hn::Sub(value, hn::Set(d, shift)));
      count = hn::Add(count, hn::IfThenElseZero(finite, hn::Set(d, 1)));
      first = hn::Add(first, shifted);
      second = hn::Add(second, hn::Mul(shifted, shifted));
      lowest = hn::Min(lowest, hn::IfThenElse(finite, value, hn::Set(d, Sums().lowest)));
      highest = hn::Max(highest, hn::IfThenElse(finite, value, hn::Set(d, Sums().highest)));
    }
    std::array<std::array<double, kColumns>, 5> lanes;
    hn::StoreU(count, d, lanes[0].data());
    hn::StoreU(first, d, lanes[1].data());
    hn::StoreU(second, d, lanes[2].data());
    hn::StoreU(lowest, d, lanes[3].data());
    hn::StoreU(highest, d, lanes[4].data());
    for (i = 0; i < hn::Lanes(d); ++i) {
      // Adding 0 settles the sign of a zero.
      total = {total.count + lanes[0][i], total.sum + lanes[1][i], total.squares + lanes[2][i],
               std::min(total.lowest, lanes[3][i] + 0.0), std::max(total.highest, lanes[4][i] + 0.0)};
    }
  }
  return total;
}

Sums sum(std::span<const float> values, double shift) {
  const Sums all = sum_columns<false>(values, shift);
  return std::isfinite(all.squares) ? all : sum_columns<true>(values, shift);
}

bool any_outside(std::span<const float> values) {
  const Floats d;
  auto found = hn::FirstN(d, 0);
  for (size_t j = 0; j < values.size(); j += hn::Lanes(d)) {
    found = hn::Or(found, hn::IsNaN(load_up_to(&values[j], values.size() - j)));
  }
  return !hn::AllFalse(d, found);
}

const FloatKernels* kernel_table() {
  static constexpr FloatKernels kKernels{locate<true>, locate<false>, blend, spline, combine,
                                         rescale,      power,         shade, sum,    any_outside};
  return &kKernels;
}

}  // namespace patchfeed::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace patchfeed {

HWY_EXPORT(kernel_table);

const FloatKernels& float_kernels() { return *HWY_DYNAMIC_DISPATCH(kernel_table)(); }

}  // namespace patchfeed
#endif
