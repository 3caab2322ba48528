#include "stitch/canvas.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "base/parallel.h"
#include "kernels/blend_kernels.h"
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

// Visits the first voxel of each plane of the box's last two axes, with its rows and their length.
void for_each_plane(const Box& box, FunctionRef<void(const Coords&, int64_t rows, int64_t length)> visit) {
  const int last = box.rank() - 1;
  Coords plane = Coords::filled(box.rank(), 1);
  for (int axis = std::max(last - 1, 0); axis <= last; ++axis) plane[axis] = box.size[axis];
  for_each_tile(box, plane, [&](const Box& one) { visit(one.start, last > 0 ? plane[last - 1] : 1, plane[last]); });
}

template <typename Byte>
FloatRows<Byte> rows_at(const BasicView<Byte>& view, const Coords& corner) {
  return {view.at(corner), corner.rank() > 1 ? view.strides[corner.rank() - 2] : 0};
}

template <typename Value>
MutableView dense_view(std::vector<Value>& values, const Box& box) {
  return {reinterpret_cast<std::byte*>(values.data()), box, c_strides(box.size, sizeof(Value))};
}

View to_read(const MutableView& view) { return {view.data, view.box, view.strides}; }

// Visits each row of a tile's `piece`, with the offset of its first voxel in a dense array over `part`.
template <typename Real, typename Byte, typename Visit>
void for_each_row(const BasicView<Byte>& piece, const Box& part, const Visit& visit) {
  const Coords strides = c_strides(part.size, 1);
  for_each_plane(piece.box, [&](const Coords& corner, int64_t rows, int64_t length) {
    const auto [data, pitch] = rows_at(piece, corner);
    int64_t offset = 0;
    for (int axis = 0; axis < part.rank(); ++axis) offset += (corner[axis] - part.start[axis]) * strides[axis];
    for (int64_t row = 0; row < rows; ++row) {
      visit(std::span(reinterpret_cast<Real*>(data + row * pitch), length), offset + row * part.size[part.rank() - 1]);
    }
  });
}

static_assert(std::numeric_limits<long double>::digits >= 64);

size_t real_size_for(DType prediction) {
  if (size_of(prediction) <= 2 || prediction == DType::kFloat32) return sizeof(float);
  return size_of(prediction) == 4 || prediction == DType::kFloat64 ? sizeof(double) : sizeof(long double);
}

}  // namespace

int threads_for(int64_t values) {
  // Beyond four, memory is the limit.
  static const int most = std::min(usable_cpus(), 4);
  return static_cast<int>(std::clamp<int64_t>(values >> 20, 1, most));
}

Canvas::Canvas(const StitchPlan& plan, const CanvasSpec& spec, TileMemory& memory, const std::string& path)
    : plan_(plan),
      spec_(spec),
      real_size_(real_size_for(spec.prediction)),
      planes_(plan.owned, static_cast<int64_t>(real_size_), memory, path) {}

void Canvas::discard(const Coords& tile_start) {
  const int64_t planes = spec_.labels ? 2 * spec_.channels : spec_.channels + 1;
  for (int64_t plane = 0; plane < planes; ++plane) planes_.discard(plane, tile_start);
}

// Blends one part of a window in. That is small enough for its weights to stay in the processor's cache.
template <typename Real>
class Canvas::Blender {
 public:
  Blender(Canvas& canvas, const Box& part, PagedArray::NextUse next_use)
      : canvas_(canvas), spec_(canvas.spec_), part_(part), next_use_(next_use), shares_(part.size.product()) {}

  // A running mean, unlike a sum that is divided at the end, returns a value exactly where all windows agree on it.
  void add(const PredictedWindow& window, const Coords& number) {
    weigh(number);
    const bool votes = spec_.labels && canvas_.plan_.views > 1;
    // Cropped windows do not overlap, so one view's weights are its shares.
    if (!votes && (spec_.blend != Blend::kCrop || canvas_.plan_.views > 1)) {
      update(spec_.channels, [&](Real& sum, int64_t at) {
        const Real weight = shares_[at];
        sum += weight;
        shares_[at] = weight > 0 ? static_cast<Share>(weight / sum) : 0;
      });
    }
    for (int64_t channel = 0; channel < spec_.channels; ++channel) {
      const View values = window.channel(channel).slice(part_);
      votes ? vote(channel, as_reals(values)) : blend(channel, values);
    }
  }

 private:
  static constexpr bool kIsFloat = std::is_same_v<Real, float>;
  using Share = std::conditional_t<kIsFloat, float, double>;

  // The outer product of the axes' weights, from the last axis to the first.
  void weigh(const Coords& number) {
    const double floor = spec_.blend == Blend::kGaussian ? kGaussianFloor : 0;
    const auto weight = [&](int axis, int64_t i) {
      return axis_weight(spec_.blend, canvas_.plan_.axis(axis), number[axis], part_.start[axis] + i);
    };
    std::vector<double> inner(shares_.size() / part_.size[0]);
    inner[0] = 1;
    int64_t filled = 1;
    for (int axis = part_.rank() - 1; axis > 0; filled *= part_.size[axis--]) {
      for (int64_t i = part_.size[axis] - 1; i >= 0; --i) {
        const double own = weight(axis, i);
        for (int64_t j = 0; j < filled; ++j) inner[i * filled + j] = own * inner[j];
      }
    }
    Share* out = shares_.data();
    for (int64_t i = 0; i < part_.size[0]; ++i) {
      const double own = weight(0, i);
      for (const double rest : inner) *out++ = static_cast<Share>(std::max(own * rest, floor));
    }
  }

  // Visits each voxel of the part in one plane, with its place in a dense array over the part.
  template <typename Visit>
  void update(int64_t plane, const Visit& visit) {
    canvas_.planes_.update(plane, part_, next_use_, [&](const MutableView& piece) {
      for_each_row<Real>(piece, part_, [&](std::span<Real> row, int64_t at) {
        for (Real& voxel : row) visit(voxel, at++);
      });
    });
  }

  // Dense, and valid until the next call.
  const Real* as_reals(const View& values) {
    reals_.resize(shares_.size());
    if constexpr (std::is_same_v<Real, long double>) {
      std::vector<uint64_t> words(shares_.size());
      (void)Converter({spec_.prediction}, spec_.prediction, false).copy(values, dense_view(words, part_));
      const bool is_signed = spec_.prediction == DType::kInt64;
      std::ranges::transform(words, reals_.begin(), [&](uint64_t word) {
        return is_signed ? static_cast<Real>(static_cast<int64_t>(word)) : static_cast<Real>(word);
      });
    } else {
      const Converter converter({spec_.prediction}, kIsFloat ? DType::kFloat32 : DType::kFloat64, false);
      (void)converter.copy(values, dense_view(reals_, part_));
    }
    return reals_.data();
  }

  void blend(int64_t channel, const View& values) {
    const Real* incoming = as_reals(values);
    if constexpr (kIsFloat) {
      const View reals{reinterpret_cast<const std::byte*>(incoming), part_, c_strides(part_.size, sizeof(float))};
      const View shares = to_read(dense_view(shares_, part_));
      canvas_.planes_.update(channel, part_, next_use_, [&](const MutableView& means) {
        for_each_plane(means.box, [&](const Coords& corner, int64_t rows, int64_t length) {
          blend_rows(rows_at(means, corner), rows_at(reals, corner), rows_at(shares, corner), rows, length);
        });
      });
    } else {
      update(channel, [&](Real& mean, int64_t at) {
        const Real share = shares_[at];
        if (share > 0) mean = share == 1 ? incoming[at] : part_way(mean, incoming[at], share);
      });
    }
  }

  // Boyer and Moore's vote: a label that most views give wins, and the winner is always one that some view gave.
  void vote(int64_t channel, const Real* incoming) {
    std::vector<int8_t> agrees(shares_.size());
    std::vector<int8_t> takes_over(shares_.size());
    update(channel, [&](Real label, int64_t at) { agrees[at] = label == incoming[at] ? 1 : 0; });
    update(spec_.channels + channel, [&](Real& lead, int64_t at) {
      if (shares_[at] == 0) return;
      takes_over[at] = lead == 0 ? 1 : 0;
      lead += lead == 0 || agrees[at] != 0 ? 1 : -1;
    });
    update(channel, [&](Real& label, int64_t at) {
      if (takes_over[at] != 0) label = incoming[at];
    });
  }

  Canvas& canvas_;
  const CanvasSpec& spec_;
  Box part_;
  PagedArray::NextUse next_use_;
  std::vector<Share> shares_;  // the window's weights, and then their share of the sum
  std::vector<Real> reals_;
};

void Canvas::add(const PredictedWindow& window, const Coords& number, PagedArray::NextUse next_use) {
  const Box inside = intersect(window.box(), plan_.owned);
  const std::vector<Box> parts = planes_.rows_of_tiles(inside);
  run_in_parallel(std::ssize(parts), threads_for(inside.size.product() * spec_.channels), [&](int64_t i) {
    if (is_narrow()) return Blender<float>(*this, parts[i], next_use).add(window, number);
    if (is_wide()) return Blender<long double>(*this, parts[i], next_use).add(window, number);
    Blender<double>(*this, parts[i], next_use).add(window, number);
  });
}

bool Canvas::read_argmax(const Box& box, std::vector<float>& out) {
  out.assign(box.size.product(), 0);
  std::vector<float> highest(out.size(), -std::numeric_limits<float>::infinity());
  const MutableView best = dense_view(highest, box);
  const MutableView winners = dense_view(out, box);
  bool has_nan = false;
  for (int64_t channel = 0; channel < spec_.channels; ++channel) {
    planes_.read(channel, box, [&](const View& values) {
      for_each_plane(values.box, [&](const Coords& corner, int64_t rows, int64_t length) {
        has_nan |= keep_highest(rows_at(best, corner), rows_at(winners, corner), rows_at(values, corner),
                                static_cast<float>(channel), rows, length);
      });
    });
  }
  return !has_nan;
}

template <typename Value>
void Canvas::read(int64_t channel, const Box& box, std::vector<Value>& out) {
  out.resize(box.size.product());
  const auto copy = [&](auto row, int64_t at) { std::ranges::copy(row, out.begin() + at); };
  planes_.read(channel, box, [&](const View& piece) {
    is_narrow() ? for_each_row<const float>(piece, box, copy) : for_each_row<const Value>(piece, box, copy);
  });
}

template void Canvas::read(int64_t, const Box&, std::vector<float>&);
template void Canvas::read(int64_t, const Box&, std::vector<double>&);
template void Canvas::read(int64_t, const Box&, std::vector<long double>&);

}  // namespace patchfeed
