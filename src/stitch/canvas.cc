#include "stitch/canvas.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/converter.h"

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
template <typename Real, typename Byte, typename Visit>
void for_each_row(const BasicView<Byte>& piece, const Box& part, const Visit& visit) {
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

static_assert(std::numeric_limits<long double>::digits >= 64);

size_t real_size_for(DType prediction) {
  if (size_of(prediction) <= 2 || prediction == DType::kFloat32) return sizeof(float);
  return size_of(prediction) == 4 || prediction == DType::kFloat64 ? sizeof(double) : sizeof(long double);
}

}  // namespace

Canvas::Canvas(const StitchPlan& plan, const CanvasSpec& spec, int64_t memory, const std::string& path)
    : plan_(plan),
      spec_(spec),
      real_size_(real_size_for(spec.prediction)),
      planes_(plan.owned, static_cast<int64_t>(real_size_), memory, path) {}

void Canvas::discard(const Coords& tile_start) {
  const int64_t planes = spec_.labels ? 2 * spec_.channels : spec_.channels + 1;
  for (int64_t plane = 0; plane < planes; ++plane) planes_.discard(plane, tile_start);
}

void Canvas::weigh(const Coords& number, const Box& part) {
  shares_.resize(part.size.product());
  shares_[0] = 1;
  // The outer product, grown in place from the last axis to the first.
  int64_t filled = 1;
  for (int axis = part.rank() - 1; axis >= 0; filled *= part.size[axis--]) {
    for (int64_t i = part.size[axis] - 1; i >= 0; --i) {
      const double weight = axis_weight(spec_.blend, plan_.axis(axis), number[axis], part.start[axis] + i);
      for (int64_t j = 0; j < filled; ++j) shares_[i * filled + j] = weight * shares_[j];
    }
  }
  if (spec_.blend != Blend::kGaussian) return;
  for (double& weight : shares_) weight = std::max(weight, kGaussianFloor);
}

template <typename Real, typename Visit>
void Canvas::update(int64_t plane, const Box& part, const Visit& visit) {
  planes_.update(plane, part, [&](const MutableView& piece) {
    for_each_row<Real>(piece, part, [&](std::span<Real> row, int64_t at) {
      for (Real& voxel : row) visit(voxel, at++);
    });
  });
}

template <typename Real>
const Real* Canvas::as_reals(const View& values) {
  converted_.resize(shares_.size() * sizeof(Real));
  auto* reals = reinterpret_cast<Real*>(converted_.data());
  const auto convert = [&](DType to, void* out) {
    const MutableView dense{static_cast<std::byte*>(out), values.box, c_strides(values.box.size, size_of(to))};
    (void)Converter({spec_.prediction}, to, false).copy(values, dense);
  };
  if constexpr (std::is_same_v<Real, long double>) {
    std::vector<uint64_t> words(shares_.size());
    convert(spec_.prediction, words.data());
    const bool is_signed = spec_.prediction == DType::kInt64;
    std::ranges::transform(words, reals, [&](uint64_t word) {
      return is_signed ? static_cast<Real>(static_cast<int64_t>(word)) : static_cast<Real>(word);
    });
  } else {
    convert(std::is_same_v<Real, float> ? DType::kFloat32 : DType::kFloat64, reals);
  }
  return reals;
}

// Boyer and Moore's vote: a label that most views give wins, and the winner is always one that some view gave.
template <typename Real>
void Canvas::vote(int64_t channel, const Box& part, const Real* incoming) {
  std::vector<int8_t> agrees(shares_.size());
  std::vector<int8_t> takes_over(shares_.size());
  update<Real>(channel, part, [&](Real label, int64_t at) { agrees[at] = label == incoming[at] ? 1 : 0; });
  update<Real>(spec_.channels + channel, part, [&](Real& lead, int64_t at) {
    if (shares_[at] == 0) return;
    takes_over[at] = lead == 0 ? 1 : 0;
    lead += lead == 0 || agrees[at] != 0 ? 1 : -1;
  });
  update<Real>(channel, part, [&](Real& label, int64_t at) {
    if (takes_over[at] != 0) label = incoming[at];
  });
}

// A running mean, unlike a sum that is divided at the end, returns a value exactly where all windows agree on it.
template <typename Real>
void Canvas::blend_in(const PredictedWindow& window, const Box& part) {
  const bool votes = spec_.labels && plan_.views > 1;
  // Cropped windows do not overlap, so one view's weights are its shares.
  if (!votes && (spec_.blend != Blend::kCrop || plan_.views > 1)) {
    update<Real>(spec_.channels, part, [&](Real& sum, int64_t at) {
      const auto weight = static_cast<Real>(shares_[at]);
      sum += weight;
      shares_[at] = weight > 0 ? static_cast<double>(weight / sum) : 0;
    });
  }
  for (int64_t channel = 0; channel < spec_.channels; ++channel) {
    const Real* incoming = as_reals<Real>(window.channel(channel).slice(part));
    if (votes) {
      vote(channel, part, incoming);
      continue;
    }
    update<Real>(channel, part, [&](Real& mean, int64_t at) {
      const auto share = static_cast<Real>(shares_[at]);
      if (share > 0) mean = share == 1 ? incoming[at] : part_way(mean, incoming[at], share);
    });
  }
}

void Canvas::add(const PredictedWindow& window, const Coords& number) {
  const Box part = intersect(window.box(), plan_.owned);
  weigh(number, part);
  if (real_size_ == sizeof(float)) blend_in<float>(window, part);
  if (real_size_ == sizeof(double)) blend_in<double>(window, part);
  if (is_wide()) blend_in<long double>(window, part);
}

template <typename Value>
void Canvas::read(int64_t channel, const Box& box, std::vector<Value>& out) {
  out.resize(box.size.product());
  const auto copy = [&](auto row, int64_t at) { std::ranges::copy(row, out.begin() + at); };
  planes_.read(channel, box, [&](const View& piece) {
    real_size_ == sizeof(float) ? for_each_row<const float>(piece, box, copy)
                                : for_each_row<const Value>(piece, box, copy);
  });
}

template void Canvas::read(int64_t, const Box&, std::vector<double>&);
template void Canvas::read(int64_t, const Box&, std::vector<long double>&);

}  // namespace patchfeed
