#include "io/canvas.h"

#include <cmath>
#include <numbers>

#include "core/error.h"
#include "transform/converter.h"

namespace patchfeed {
namespace {

// MONAI's: a corner's weight would else vanish in rounding.
constexpr double kGaussianFloor = 1e-3;

// Of the voxel at `position` in the `nth` window.
double axis_weight(Blend blend, const GridAxis& axis, int64_t nth, int64_t position) {
  const auto size = static_cast<double>(axis.window);
  const auto i = static_cast<double>(position - axis.start(nth));
  if (blend == Blend::kHann) return 0.5 - 0.5 * std::cos(2 * std::numbers::pi * (i + 1) / (size + 1));
  if (blend == Blend::kGaussian) return std::exp(-0.5 * std::pow((i - (size - 1) / 2) / (size / 8), 2));
  if (blend == Blend::kAverage) return 1;
  // As in TorchIO, each window takes over half an overlap after its start.
  const bool begun = nth == 0 || position >= axis.start(nth) + axis.overlap / 2;
  const bool superseded = nth + 1 < axis.count() && position >= axis.start(nth + 1) + axis.overlap / 2;
  return begun && !superseded ? 1 : 0;
}

// Visits each row of a tile's `piece`, with the offset of its first voxel in a dense array over `part`.
template <typename Real, typename Visit>
void for_each_row(const MutableView& piece, const Box& part, const Visit& visit) {
  const int last = part.rank() - 1;
  const Coords strides = c_strides(part.size, 1);
  Coords row = Coords::filled(part.rank(), 1);
  row[last] = piece.box.size[last];
  for_each_tile(piece.box, row, [&](const Box& line) {
    int64_t offset = 0;
    for (int axis = 0; axis <= last; ++axis) offset += (line.start[axis] - part.start[axis]) * strides[axis];
    visit(std::span(reinterpret_cast<Real*>(piece.at(line.start)), row[last]), offset);
  });
}

}  // namespace

Canvas::Canvas(const StitchPlan& plan, Blend blend, DType prediction, int64_t channels, int64_t memory,
               const std::string& path)
    : plan_(plan),
      blend_(blend),
      prediction_(prediction),
      real_(size_of(prediction) <= 2 || prediction == DType::kFloat32 ? DType::kFloat32 : DType::kFloat64),
      channels_(channels),
      means_(plan.owned, size_of(real_), memory, path) {
  int64_t windows = 1;
  for (int axis = 0; axis < plan.window.rank(); ++axis) windows *= plan.axis(axis).count();
  seen_.resize(windows);
}

Coords Canvas::claim_window(const Coords& center) {
  Coords number = center;
  int64_t flat = 0;
  bool known = true;
  for (int i = 0; i < center.rank(); ++i) {
    const GridAxis axis = plan_.axis(i);
    const int64_t start = std::clamp(center[i], -kMaxCount, kMaxCount) - axis.window / 2;
    number[i] = std::clamp<int64_t>(ceil_div(start - axis.first, axis.step()), 0, axis.count() - 1);
    known = known && axis.start(number[i]) == start && start < plan_.owned.end(i) &&
            start + axis.window > plan_.owned.start[i];
    flat = flat * axis.count() + number[i];
  }
  if (!known) {
    fail(ErrorCode::kUsage,
         "subject {}: this rank has no window centred at {}; add batches of the stitcher's own loader", plan_.id,
         shape_text(center));
  }
  if (seen_[flat]) {
    fail(ErrorCode::kUsage, "subject {}: the window at {} was added before; add each batch once", plan_.id,
         shape_text(center));
  }
  seen_[flat] = true;
  return number;
}

void Canvas::weigh(const Coords& number, const Box& part) {
  shares_.resize(part.size.product());
  shares_[0] = 1;
  // The outer product, grown in place from the last axis to the first.
  int64_t filled = 1;
  for (int axis = part.rank() - 1; axis >= 0; filled *= part.size[axis--]) {
    for (int64_t i = part.size[axis] - 1; i >= 0; --i) {
      const double weight = axis_weight(blend_, plan_.axis(axis), number[axis], part.start[axis] + i);
      for (int64_t j = 0; j < filled; ++j) shares_[i * filled + j] = weight * shares_[j];
    }
  }
  if (blend_ != Blend::kGaussian) return;
  for (double& weight : shares_) weight = std::max(weight, kGaussianFloor);
}

// A running mean, unlike a sum that is divided at the end, returns a value exactly where all windows agree on it.
template <typename Real>
void Canvas::blend_in(const Box& window, const Box& part, const std::byte* values) {
  means_.update(channels_, part, [&](const MutableView& piece) {
    for_each_row<Real>(piece, part, [&](std::span<Real> sums, int64_t at) {
      for (Real& sum : sums) {
        double& share = shares_[at++];
        const auto weight = static_cast<Real>(share);
        sum += weight;
        share = weight > 0 ? weight / sum : 0;
      }
    });
  });
  converted_.resize(shares_.size() * sizeof(Real));
  const auto* incoming = reinterpret_cast<const Real*>(converted_.data());
  const Converter to_real({prediction_}, real_, true);
  for (int64_t channel = 0; channel < channels_; ++channel, values += window.size.product() * size_of(prediction_)) {
    const View source{values, window, c_strides(window.size, size_of(prediction_))};
    if (!to_real.copy(source.slice(part), {converted_.data(), part, c_strides(part.size, sizeof(Real))})) {
      fail(ErrorCode::kData, "subject {}: a prediction beyond 2^53 cannot be stitched exactly; renumber the labels",
           plan_.id);
    }
    means_.update(channel, part, [&](const MutableView& piece) {
      for_each_row<Real>(piece, part, [&](std::span<Real> means, int64_t at) {
        for (Real& mean : means) {
          const auto share = static_cast<Real>(shares_[at]);
          const Real value = incoming[at++];
          if (share == 1) {
            mean = value;
          } else if (share > 0 && value != mean) {
            mean = std::isinf(mean) ? mean + value : mean + (value - mean) * share;
          }
        }
      });
    });
  }
}

void Canvas::add(const Coords& center, const std::byte* values) {
  const Coords number = claim_window(center);
  Box window{center, plan_.window};
  for (int axis = 0; axis < window.rank(); ++axis) window.start[axis] -= window.size[axis] / 2;
  const Box part = intersect(window, plan_.owned);
  weigh(number, part);
  real_ == DType::kFloat32 ? blend_in<float>(window, part, values) : blend_in<double>(window, part, values);
  ++added_;
}

void Canvas::read(int64_t channel, const Box& box, std::vector<double>& out) {
  out.resize(box.size.product());
  const MutableView target{reinterpret_cast<std::byte*>(out.data()), box, c_strides(box.size, sizeof(double))};
  const Converter widen({real_}, DType::kFloat64, false);
  means_.read(channel, box, [&](const View& piece) { (void)widen.copy(piece, target.slice(piece.box)); });
}

}  // namespace patchfeed
