// Highway compiles this file once for each instruction set, and picks one at run time.
#include "kernels/interpolation_kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/interpolation_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/vectors_inl.h"

HWY_BEFORE_NAMESPACE();
namespace patchfeed::HWY_NAMESPACE {

using Quads = hn::CappedTag<float, 4>;
using SplineWeights = std::array<Taps::Row<float>, 4>;

HWY_INLINE void weigh_spline(const Taps::Row<float>& fractions, size_t length, SplineWeights& weights) {
  const Floats d;
  for (size_t j = 0; j < length; j += hn::Lanes(d)) {
    const Vector t = hn::Load(d, &fractions[j]);
    const Vector u = hn::Sub(all(1), t);
    const Vector tt = hn::Mul(t, t);
    const Vector uu = hn::Mul(u, u);
    hn::Store(hn::Mul(hn::Mul(uu, u), all(1.0F / 6)), d, &weights[0][j]);
    hn::Store(hn::Sub(all(2.0F / 3), hn::Mul(tt, hn::Mul(hn::Add(all(1), u), all(0.5F)))), d, &weights[1][j]);
    hn::Store(hn::Sub(all(2.0F / 3), hn::Mul(uu, hn::Mul(hn::Add(all(1), t), all(0.5F)))), d, &weights[2][j]);
    hn::Store(hn::Mul(hn::Mul(tt, t), all(1.0F / 6)), d, &weights[3][j]);
  }
}

// Four neighbours in a row, each summed over the first kAxes of the blend's axes.
template <int kAxes>
HWY_INLINE hn::Vec<Quads> sum_quads(const float* first, const SplineWeights* weights, const BlendAxes& blend,
                                    size_t j) {
  const Quads d;
  if constexpr (kAxes == 0) {
    return hn::LoadU(d, first);
  } else {
    const int64_t stride = blend.strides[kAxes - 1];
    auto sum = hn::Mul(sum_quads<kAxes - 1>(first, weights, blend, j), hn::Set(d, weights[kAxes - 1][0][j]));
#pragma GCC unroll 3
    for (int k = 1; k < 4; ++k) {
      sum = hn::Add(sum, hn::Mul(sum_quads<kAxes - 1>(first + k * stride, weights, blend, j),
                                 hn::Set(d, weights[kAxes - 1][k][j])));
    }
    return sum;
  }
}

template <int kAxes>
void cubic_on(const float* coefficients, const float* voxels, const Taps& taps, const BlendAxes& blend,
              std::span<float> out) {
  const Floats d;
  const Ints di;
  alignas(64) std::array<SplineWeights, kAxes + 1> weights;
  for (int axis = 0; axis < kAxes; ++axis) {
    weigh_spline(taps.fraction[blend.axes[axis]], out.size(), weights[axis]);
    coefficients -= blend.strides[axis];
  }
  if (blend.along_rows) {
    weigh_spline(taps.fraction[blend.last_axis], out.size(), weights[kAxes]);
    --coefficients;
  }
  alignas(64) std::array<float, 4 * Taps::kLength> quads;
  for (size_t j = 0; j < out.size(); ++j) {
    for (size_t lane = 0; lane < 4; lane += hn::Lanes(Quads())) {
      hn::Store(sum_quads<kAxes>(coefficients + taps.corner[j] + lane, weights.data(), blend, j), Quads(),
                &quads[4 * j + lane]);
    }
  }
  std::fill(quads.data() + 4 * out.size(), quads.data() + 4 * hwy::RoundUpTo(out.size(), hn::Lanes(d)), 0.0F);
  for (size_t j = 0; j < out.size(); j += hn::Lanes(d)) {
    Vector value;
    Vector second;
    Vector third;
    Vector fourth;
    hn::LoadInterleaved4(d, &quads[4 * j], value, second, third, fourth);
    if (blend.along_rows) {
      const SplineWeights& own = weights[kAxes];
      value = hn::Add(hn::Mul(value, hn::Load(d, &own[0][j])), hn::Mul(second, hn::Load(d, &own[1][j])));
      value = hn::Add(value, hn::Mul(third, hn::Load(d, &own[2][j])));
      value = hn::Add(value, hn::Mul(fourth, hn::Load(d, &own[3][j])));
    }
    const auto outside = hn::RebindMask(d, hn::Lt(hn::Load(di, &taps.nearest[j]), hn::Zero(di)));
    store_up_to(hn::IfThenElse(outside, all(kOutside), value), &out[j], out.size() - j);
    if (HWY_LIKELY(hn::AllFalse(d, hn::AndNot(outside, hn::IsNaN(value))))) continue;
    for (size_t i = j; i < std::min(out.size(), j + hn::Lanes(d)); ++i) {
      if (std::isnan(out[i]) && taps.nearest[i] >= 0) out[i] = voxels[taps.nearest[i]];
    }
  }
}

void cubic(const float* coefficients, const float* voxels, const Taps& taps, const BlendAxes& blend,
           std::span<float> out) {
  constexpr std::array kByCount{cubic_on<0>, cubic_on<1>, cubic_on<2>, cubic_on<3>};
  kByCount.at(blend.count)(coefficients, voxels, taps, blend, out);
}

// A vector's worth of outputs whose corners disagree. Labels are in two halves.
struct Ballots {
  static constexpr int kMaxCorners = 1 << kMaxSpatialRank;
  template <typename T>
  using Lanes = std::array<T, kMaxLanes>;

  alignas(64) std::array<Lanes<uint32_t>, kMaxCorners> low;
  alignas(64) std::array<Lanes<uint32_t>, kMaxCorners> high;
  alignas(64) std::array<Lanes<float>, kMaxSpatialRank> fraction;
  Lanes<int> output;
};

// Leaves the winners in the first corner.
void count_ballots(Ballots& ballots, int axes) {
  const Floats d;
  const hn::Rebind<uint32_t, Floats> du;
  const int corners = 1 << axes;
  alignas(64) std::array<Ballots::Lanes<float>, Ballots::kMaxCorners> weights;
  hn::Store(all(1), d, weights[0].data());
  for (int axis = 0; axis < axes; ++axis) {
    const Vector fraction = hn::Load(d, ballots.fraction[axis].data());
    for (int i = 0; i < 1 << axis; ++i) {
      const Vector weight = hn::Load(d, weights[i].data());
      hn::Store(hn::Mul(weight, fraction), d, weights[(1 << axis) + i].data());
      hn::Store(hn::Mul(weight, hn::Sub(all(1), fraction)), d, weights[i].data());
    }
  }
  Vector most = hn::Zero(d);
  auto best_low = hn::Zero(du);
  auto best_high = hn::Zero(du);
  for (int i = 0; i < corners; ++i) {
    const auto low = hn::Load(du, ballots.low[i].data());
    const auto high = hn::Load(du, ballots.high[i].data());
    Vector score = hn::Zero(d);
    for (int k = 0; k < corners; ++k) {
      const auto same =
          hn::And(hn::Eq(low, hn::Load(du, ballots.low[k].data())), hn::Eq(high, hn::Load(du, ballots.high[k].data())));
      score = hn::Add(score, hn::IfThenElseZero(hn::RebindMask(d, same), hn::Load(d, weights[k].data())));
    }
    const auto is_higher = hn::Or(hn::Gt(high, best_high), hn::And(hn::Eq(high, best_high), hn::Gt(low, best_low)));
    const auto wins = hn::Or(hn::Gt(score, most), hn::And(hn::Eq(score, most), hn::RebindMask(d, is_higher)));
    most = hn::IfThenElse(wins, score, most);
    best_low = hn::IfThenElse(hn::RebindMask(du, wins), low, best_low);
    best_high = hn::IfThenElse(hn::RebindMask(du, wins), high, best_high);
  }
  hn::Store(best_low, du, ballots.low[0].data());
  hn::Store(best_high, du, ballots.high[0].data());
}

// The corners around an output, and the axes along which they lie.
struct Corners {
  explicit Corners(const BlendAxes& blend) {
    const auto add = [&](int axis, int32_t stride) {
      for (int i = 0; i < 1 << rank; ++i) offsets[(1 << rank) + i] = offsets[i] + stride;
      axes[rank++] = axis;
    };
    if (blend.along_rows) add(blend.last_axis, 1);
    for (int axis = 0; axis < blend.count; ++axis) add(blend.axes[axis], blend.strides[axis]);
  }

  int rank = 0;
  std::array<int, kMaxSpatialRank> axes{};
  std::array<int32_t, Ballots::kMaxCorners> offsets{};
};

// Most outputs lie within one label, and need no count. This writes those, lists the others, and returns how many.
// A Pair holds two neighbours in a row, which are compared at once. Without one it is T.
template <typename T, typename Pair, int kCorners>
int find_contested(const T* labels, const Taps& taps, const Corners& corners, std::span<T> out, int from,
                   int* contested) {
  constexpr int kStep = std::is_same_v<Pair, T> ? 1 : 2;
  std::array<const T*, kCorners> starts;
  for (int i = 0; i < kCorners; i += kStep) starts[i] = labels + corners.offsets[i];
  const auto length = static_cast<int>(out.size());
  T* const values = out.data();
  int contests = 0;
#pragma GCC unroll 2
  for (int j = from; j < length; ++j) {
    const int32_t corner = taps.corner[j];
    Pair first;
    std::memcpy(&first, labels + corner, sizeof first);
    Pair differences = 0;
    if constexpr (kStep == 2) differences = first ^ std::rotl(first, 8 * sizeof(T));
#pragma GCC unroll 16
    for (int i = kStep; i < kCorners; i += kStep) {
      Pair other;
      std::memcpy(&other, starts[i] + corner, sizeof other);
      differences |= first ^ other;
    }
    values[j] = static_cast<T>(first);
    if (HWY_UNLIKELY(differences != 0) && taps.nearest[j] >= 0) contested[contests++] = j;
  }
  return contests;
}

// Whether the voxels from `first` to `last` and the next, in each of the corners' rows, are all the same.
template <typename T>
HWY_INLINE bool is_uniform(const T* labels, const Corners& corners, int step, int32_t first, int32_t last) {
  const hn::CappedTag<T, 2 * kMaxLanes> d;
  const auto label = hn::Set(d, labels[first]);
  auto differs = hn::FirstN(d, 0);
  for (int32_t at = first; at < last + step; at += static_cast<int32_t>(hn::Lanes(d))) {
    auto differences = hn::Zero(d);
    for (int i = 0; i < 1 << corners.rank; i += step) {
      differences = hn::Or(differences, hn::Xor(label, hn::LoadU(d, labels + at + corners.offsets[i])));
    }
    differs = hn::Or(differs, hn::AndNot(hn::Eq(differences, hn::Zero(d)), hn::FirstN(d, last + step - at)));
  }
  return hn::AllFalse(d, differs);
}

template <typename T>
HWY_INLINE void fill_outside(const Taps& taps, T fill, std::span<T> out) {
  const Ints di;
  for (size_t j = 0; j < out.size(); j += hn::Lanes(di)) {
    if (hn::AllFalse(di, hn::Lt(hn::Load(di, &taps.nearest[j]), hn::Zero(di)))) continue;
    for (size_t i = j; i < std::min(out.size(), j + hn::Lanes(di)); ++i) out[i] = taps.nearest[i] < 0 ? fill : out[i];
  }
}

template <typename T>
void vote(const std::byte* block, const Taps& taps, const BlendAxes& blend, uint64_t fill, std::byte* row, int length) {
  using Pair = hwy::UnsignedFromSize<std::min<size_t>(8, 2 * sizeof(T))>;
  constexpr std::array kSingly{find_contested<T, T, 1>, find_contested<T, T, 2>, find_contested<T, T, 4>,
                               find_contested<T, T, 8>};
  constexpr std::array kInPairs{find_contested<T, Pair, 2>, find_contested<T, Pair, 4>, find_contested<T, Pair, 8>,
                                find_contested<T, Pair, 16>};
  const Corners corners(blend);
  const int count = 1 << corners.rank;
  const T* labels = reinterpret_cast<const T*>(block);
  const std::span out(reinterpret_cast<T*>(row), length);
  Taps::Row<int> contested;
  const auto find = (blend.along_rows ? kInPairs : kSingly).at(blend.count);
  constexpr int kRun = 16;
  int contests = 0;
  int from = 0;
  for (; blend.is_level && from + kRun <= length; from += kRun) {
    const auto [first, last] = std::minmax(taps.corner[from], taps.corner[from + kRun - 1]);
    if (is_uniform(labels, corners, blend.along_rows ? 2 : 1, first, last)) {
      std::fill_n(&out[from], kRun, labels[first]);
    } else {
      contests += find(labels, taps, corners, out.first(from + kRun), from, &contested[contests]);
    }
  }
  contests += find(labels, taps, corners, out, from, contested.data() + contests);
  fill_outside(taps, static_cast<T>(fill), out);
  const auto lanes = static_cast<int>(hn::Lanes(Floats()));
  for (int done = 0; done < contests; done += lanes) {
    Ballots ballots;
    for (int lane = 0; lane < lanes; ++lane) {
      const int j = ballots.output[lane] = contested[std::min(done + lane, contests - 1)];
      for (int i = 0; i < count; ++i) {
        const uint64_t label = labels[taps.corner[j] + corners.offsets[i]];
        ballots.low[i][lane] = static_cast<uint32_t>(label);
        ballots.high[i][lane] = static_cast<uint32_t>(label >> 32U);
      }
      for (int axis = 0; axis < corners.rank; ++axis)
        ballots.fraction[axis][lane] = taps.fraction[corners.axes[axis]][j];
    }
    count_ballots(ballots, corners.rank);
    for (int lane = 0; lane < lanes; ++lane) {
      out[ballots.output[lane]] = static_cast<T>(uint64_t{ballots.high[0][lane]} << 32U | ballots.low[0][lane]);
    }
  }
}

void add_row(std::span<const float> row, float weight, float* sums, float* weights) {
  const Floats d;
  for (size_t j = 0; j < row.size(); j += hn::Lanes(d)) {
    const Vector value = load_up_to(&row[j], row.size() - j);
    const auto missing = hn::IsNaN(value);
    hn::StoreU(hn::Add(hn::LoadU(d, sums + j), hn::IfThenZeroElse(missing, hn::Mul(value, all(weight)))), d, sums + j);
    hn::StoreU(hn::Add(hn::LoadU(d, weights + j), hn::IfThenZeroElse(missing, all(weight))), d, weights + j);
  }
}

void mark_differences(std::span<const uint8_t> row, const uint8_t* model, uint8_t* marks) {
  const hn::CappedTag<uint8_t, InterpolationKernels::kSlack> d;
  size_t j = 0;
  for (; j + hn::Lanes(d) <= row.size(); j += hn::Lanes(d)) {
    hn::StoreU(hn::Or(hn::LoadU(d, marks + j), hn::Xor(hn::LoadU(d, &row[j]), hn::LoadU(d, model + j))), d, marks + j);
  }
  for (; j < row.size(); ++j) marks[j] |= row[j] ^ model[j];
}

const InterpolationKernels* interpolation_table() {
  static constexpr InterpolationKernels kKernels{
      cubic, {vote<uint8_t>, vote<uint16_t>, vote<uint32_t>, vote<uint64_t>}, add_row, mark_differences};
  return &kKernels;
}

}  // namespace patchfeed::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace patchfeed {

HWY_EXPORT(interpolation_table);

const InterpolationKernels& interpolation_kernels() { return *HWY_DYNAMIC_DISPATCH(interpolation_table)(); }

}  // namespace patchfeed
#endif
