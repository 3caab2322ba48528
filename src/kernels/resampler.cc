#include "kernels/resampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "kernels/displacement.h"
#include "kernels/interpolation_kernels.h"
#include "kernels/spline.h"

namespace patchfeed {
namespace {

// Covers the rounding of positions to float32.
constexpr double kMargin = 1.0 / 64;

double real(int64_t number) { return static_cast<double>(number); }
bool is_whole(double number) { return number == std::floor(number); }

// The element before `block` is the fill, so that what is outside needs no branch.
template <typename T>
void pick_row(const std::byte* block, const Taps* taps, uint64_t fill, std::byte* row, int length) {
  T* out = reinterpret_cast<T*>(row);
  if (taps == nullptr) {
    std::fill_n(out, length, static_cast<T>(fill));
    return;
  }
  const T* elements = reinterpret_cast<const T*>(block);
  const int32_t* nearest = taps->nearest.data();
#pragma GCC unroll 8
  for (int j = 0; j < length; ++j) out[j] = elements[nearest[j]];
}

constexpr std::array kPickBySize{pick_row<uint8_t>, pick_row<uint16_t>, pick_row<uint32_t>, pick_row<uint64_t>};

MutableView dense(std::byte* data, const Box& box, int64_t element_size) {
  return {data, box, c_strides(box.size, element_size)};
}

}  // namespace

Resampler::Resampler(const Footprint& footprint, int64_t capacity, Order order)
    : footprint_(footprint), capacity_(capacity), order_(order), readable_(footprint.readable()) {
  for (int number = 0; number < footprint.rank(); ++number) {
    follow_warp(number);
    find_bounds(number);
  }
}

void Resampler::follow_warp(int number) {
  const Warp& warp = footprint_.warp;
  Axis& axis = axes_[number];
  axis.origin = footprint_.pivot[number];
  axis.oblique = footprint_.is_oblique(number);
  has_oblique_ |= axis.oblique;
  int inputs = 0;
  for (int from = 0; from < footprint_.rank(); ++from) {
    const double weight = warp.matrix[number][from];
    if (weight == 0) continue;
    axis.origin += weight * footprint_.first[from];
    axis.slope[from] = weight * footprint_.step[from];
    axis.follows = from;
    ++inputs;
    if (warp.elastic && (warp.elastic->axes >> from & 1U) != 0) {
      axis.reach += std::abs(weight) * warp.elastic->magnitude * warp.elastic->voxels[from];
    }
  }
  if (inputs != 1 || axis.reach > 0 || axis.oblique) axis.follows = -1;
  // Padding moves an output by whole voxels of the stream, unless a map lets it be.
  const bool pads_between = (!footprint_.map || footprint_.pad != Pad::kConstant) &&
                            (footprint_.density(number) != 1 || !is_whole(footprint_.in_store(number, 0)));
  axis.between = axis.follows < 0 || pads_between || !is_whole(footprint_.in_store(number, axis.origin)) ||
                 !is_whole(stored_slope(number, axis.follows));
}

void Resampler::find_bounds(int number) {
  Axis& axis = axes_[number];
  axis.low = real(footprint_.region.start[number]);
  axis.high = real(footprint_.region.end(number) - 1);
  axis.from = axis.low - 0.5;
  axis.to = axis.high + 0.5;
  if (!footprint_.map) return;
  if (!axis.oblique) {
    const StoredMap& map = *footprint_.map;
    const auto in_stream = [&](double index) {
      return snapped_edge((index - map.offset[number]) / map.matrix[number][number]);
    };
    axis.from = std::max(axis.from, in_stream(map.from[number]));
    axis.to = std::min(axis.to, in_stream(map.to[number]));
  }
  const bool is_constant = footprint_.pad == Pad::kConstant;
  axis.low = is_constant ? axis.from : std::ceil(axis.from);
  axis.high = is_constant ? axis.to : std::ceil(axis.to) - 1;
  if (axis.high < axis.low) readable_.size[number] = 0;
}

std::optional<MutableView> Resampler::as_window(const MutableView& target) const {
  if (footprint_.map) return std::nullopt;
  MutableView window = target;
  for (int number = 0; number < footprint_.rank(); ++number) {
    const Axis& axis = axes_[number];
    if (axis.between || std::abs(axis.slope[axis.follows]) != 1) return std::nullopt;
    const int64_t length = footprint_.size[axis.follows];
    window.box.start[number] = static_cast<int64_t>(axis.origin);
    window.box.size[number] = length;
    window.strides[number] = target.strides[axis.follows];
    if (axis.slope[axis.follows] > 0) continue;
    window.box.start[number] -= length - 1;
    if (window.data != nullptr) window.data += (length - 1) * window.strides[number];
    window.strides[number] *= -1;
  }
  return window;
}

double Resampler::position(int axis, const Coords& output) const {
  double sum = axes_[axis].origin;
  for (int from = 0; from < footprint_.rank(); ++from) sum += axes_[axis].slope[from] * real(output[from]);
  return sum;
}

double Resampler::stored_position(int axis, const Coords& output) const {
  if (!axes_[axis].oblique) return footprint_.in_store(axis, position(axis, output));
  double sum = footprint_.map->offset[axis];
  for (int other = 0; other < footprint_.rank(); ++other) {
    sum += footprint_.map->matrix[axis][other] * position(other, output);
  }
  return sum;
}

double Resampler::stored_slope(int axis, int from) const {
  if (!axes_[axis].oblique) return axes_[axis].slope[from] * footprint_.density(axis);
  double sum = 0;
  for (int other = 0; other < footprint_.rank(); ++other) {
    sum += footprint_.map->matrix[axis][other] * axes_[other].slope[from];
  }
  return sum;
}

// The position within the region that stands in for `position`.
double Resampler::padded(int axis, double position) const {
  const double low = axes_[axis].low;
  const double span = axes_[axis].high - low;
  if (footprint_.pad == Pad::kReflect && span > 0) position = low + std::abs(std::remainder(position - low, 2 * span));
  return std::clamp(position, low, axes_[axis].high);
}

Resampler::Range Resampler::range_of(int axis, const Box& outputs) const {
  const double slack = axes_[axis].follows < 0 ? axes_[axis].reach + kMargin : 0;
  Coords lowest = outputs.start;
  Coords highest = outputs.start;
  for (int from = 0; from < footprint_.rank(); ++from) {
    (axes_[axis].slope[from] < 0 ? lowest : highest)[from] += outputs.size[from] - 1;
  }
  return {position(axis, lowest) - slack, position(axis, highest) + slack};
}

Resampler::Range Resampler::padded_range(int axis, const Range& range) const {
  const double first = axes_[axis].low;
  const double span = axes_[axis].high - first;
  const std::array ends{padded(axis, range.low), padded(axis, range.high)};
  Range folded{std::ranges::min(ends), std::ranges::max(ends)};
  if (footprint_.pad != Pad::kReflect || span == 0) return folded;
  const auto passes = [&](double mirror) {
    return std::floor((range.high - mirror) / (2 * span)) >= std::ceil((range.low - mirror) / (2 * span));
  };
  if (passes(first)) folded.low = first;
  if (passes(first + span)) folded.high = first + span;
  return folded;
}

// In stored voxels.
Resampler::Range Resampler::oblique_range(int axis, const Box& outputs) const {
  const double start = stored_position(axis, outputs.start);
  Range direct{start, start};
  Range folded{footprint_.map->offset[axis], footprint_.map->offset[axis]};
  double slack = kMargin;
  bool is_padded = false;
  for (int other = 0; other < footprint_.rank(); ++other) {
    const double rise = stored_slope(axis, other) * real(outputs.size[other] - 1);
    (rise < 0 ? direct.low : direct.high) += rise;
    const double weight = footprint_.map->matrix[axis][other];
    if (weight == 0) continue;
    slack += std::abs(weight) * axes_[other].reach;
    const Range given = range_of(other, outputs);
    const Range own = padded_range(other, given);
    is_padded |= given.low < axes_[other].low || given.high > axes_[other].high;
    folded.low += weight * (weight < 0 ? own.high : own.low);
    folded.high += weight * (weight < 0 ? own.low : own.high);
  }
  if (is_padded && footprint_.pad != Pad::kConstant) return {folded.low - kMargin, folded.high + kMargin};
  return {direct.low - slack, direct.high + slack};
}

Box Resampler::block_of(const Box& outputs) const {
  const Box nothing{outputs.start, Coords::filled(outputs.rank(), 0)};
  if (readable_.empty()) return nothing;
  const bool bounded = footprint_.pad == Pad::kConstant;
  Box block = outputs;
  for (int number = 0; number < footprint_.rank(); ++number) {
    const Axis& axis = axes_[number];
    Range range = range_of(number, outputs);
    if (bounded && (range.high < axis.from || range.low >= axis.to)) return nothing;
    if (axis.oblique) {
      range = oblique_range(number, outputs);
      if (bounded && (range.high < footprint_.map->from[number] || range.low >= footprint_.map->to[number])) {
        return nothing;
      }
    } else {
      range = padded_range(number, range);
      range = {footprint_.in_store(number, range.low), footprint_.in_store(number, range.high)};
    }
    const auto stored = [&](double place) {
      return static_cast<int64_t>(std::clamp(place, real(readable_.start[number]), real(readable_.end(number) - 1)));
    };
    block.start[number] = stored(std::floor(range.low));
    block.size[number] = stored(std::ceil(range.high)) - block.start[number] + 1;
  }
  return block;
}

Resampler::Tile Resampler::tile_of(const Box& outputs) const {
  const Box block = block_of(outputs);
  Tile tile{outputs, block, block};
  for (int axis = 0; order_ == Order::kCubic && axis < block.rank(); ++axis) {
    if (!blends(axis, block)) continue;
    tile.loaded.start[axis] -= kCubicMargin;
    tile.loaded.size[axis] += 2 * kCubicMargin;
  }
  return tile;
}

// Halves `outputs` until a block fits, each time on the axis that leaves the least to read.
void Resampler::split(const Box& outputs, FunctionRef<void(const Tile&)> visit) const {
  const int last = footprint_.rank() - 1;
  const Tile tile = tile_of(outputs);
  const int64_t voxels = checked_product(tile.loaded.size);
  const bool fits = voxels >= 0 && voxels <= capacity_ &&
                    (voxels == 0 || !footprint_.warp.elastic || Displacement::suits(footprint_, outputs));
  if (fits && outputs.size[last] <= Taps::kLength) return visit(tile);

  // Reaching a row of a file costs about as much as copying this many of its voxels.
  constexpr double kRowCost = 128;
  std::array<Box, 2> best;
  double least = std::numeric_limits<double>::infinity();
  for (int axis = fits ? last : 0; axis <= last; ++axis) {
    if (outputs.size[axis] == 1) continue;
    std::array<Box, 2> halves{outputs, outputs};
    halves[0].size[axis] = outputs.size[axis] / 2;
    halves[1].start[axis] += halves[0].size[axis];
    halves[1].size[axis] -= halves[0].size[axis];
    double cost = 0;
    for (const Box& half : halves) {
      const Coords size = tile_of(half).loaded.size;
      double rows = 1;
      for (int outer = 0; outer < last; ++outer) rows *= real(size[outer]);
      cost += rows * (real(size[last]) + kRowCost);
    }
    if (cost >= least) continue;
    least = cost;
    best = halves;
  }
  if (best[0].rank() == 0) {
    fail(ErrorCode::kSpec, "augment.elastic.magnitude: one voxel reaches over {} stored ones; lower it",
         shape_text(tile.loaded.size));
  }
  for (const Box& half : best) split(half, visit);
}

void Resampler::for_each_block(FunctionRef<void(const Box&)> visit) const {
  split(Box::whole(footprint_.size), [&](const Tile& tile) {
    if (!tile.block.empty()) visit(tile.loaded);
  });
}

Cover Resampler::cover_of(const Tile& tile) const {
  // A spline's filter reads all of its block, and padding folds outputs to other places.
  if (order_ == Order::kCubic || has_oblique_) return {};
  Point middle{};
  Matrix half_edges{};
  Point slack{};
  for (int number = 0; number < footprint_.rank(); ++number) {
    const Axis& axis = axes_[number];
    const Range range = range_of(number, tile.outputs);
    const bool is_padded = range.low < axis.low || range.high > axis.high;
    if (is_padded && footprint_.pad != Pad::kConstant) return {};
    middle[number] = stored_position(number, tile.outputs.start);
    for (int from = 0; from < footprint_.rank(); ++from) {
      half_edges[from][number] = stored_slope(number, from) * real(tile.outputs.size[from] - 1) / 2;
      middle[number] += half_edges[from][number];
    }
    // An output near an edge is moved in to the region's last voxel, and then to the block's.
    const double moved =
        std::max({0.0, real(tile.block.start[number]) - footprint_.in_store(number, std::max(range.low, axis.from)),
                  footprint_.in_store(number, std::min(range.high, axis.to)) - real(tile.block.end(number) - 1)});
    slack[number] = 1 + kMargin + moved + (axis.reach + (is_padded ? 0.5 : 0)) * footprint_.density(number);
  }
  return {footprint_.rank(), middle, half_edges, slack};
}

void Resampler::run(const MutableView& target, const Workspace& workspace, FunctionRef<void(const Tile&)> load,
                    FloatKernels::Locate locate, RowSink sink) const {
  std::optional<Displacement> displacement;
  if (footprint_.warp.elastic) displacement.emplace(footprint_, workspace.controls);
  split(target.box, [&](const Tile& tile) {
    if (workspace.tiles != nullptr && !workspace.tiles->take()) return;
    if (!tile.block.empty()) {
      if (workspace.cover != nullptr) *workspace.cover = cover_of(tile);
      load(tile);
      return run_tile(tile, target, displacement ? &*displacement : nullptr, locate, sink);
    }
    const int last = footprint_.rank() - 1;
    for_each_tile(tile.outputs, slab_shape(tile.outputs.size, tile.outputs.size[last]),
                  [&](const Box& row) { sink(nullptr, {}, target.at(row.start), static_cast<int>(row.size[last])); });
  });
}

void Resampler::interpolate(const MutableView& target, const Workspace& workspace, Load load) const {
  if (order_ == Order::kCubic) return interpolate_cubic(target, workspace, load);
  const FloatKernels& kernels = float_kernels();
  run(
      target, workspace, [&](const Tile& tile) { load(dense(workspace.block, tile.loaded, sizeof(float))); },
      kernels.locate,
      [&](const Taps* taps, const BlendAxes& blend, std::byte* row, int length) {
        const std::span out(reinterpret_cast<float*>(row), length);
        if (taps != nullptr) return kernels.blend(reinterpret_cast<const float*>(workspace.block), *taps, blend, out);
        std::ranges::fill(out, kOutside);
      });
}

void Resampler::interpolate_cubic(const MutableView& target, const Workspace& workspace, Load load) const {
  static_assert(kCubicMargin == kSplineRadius + 1);
  auto* const voxels = reinterpret_cast<float*>(workspace.block);
  const int64_t room = block_elements(capacity_, order_) / 3;
  const float* coefficients = nullptr;
  int64_t margin = 0;
  const auto prepare = [&](const Tile& tile) {
    const MutableView block = dense(workspace.block, tile.loaded, sizeof(float));
    load(block);
    unsigned axes = 0;
    for (int axis = 0; axis < footprint_.rank(); ++axis) axes |= blends(axis, tile.block) ? 1U << axis : 0;
    coefficients = spline_coefficients(voxels, tile.loaded.size, axes, {voxels + room, voxels + 2 * room});
    margin = reinterpret_cast<float*>(block.at(tile.block.start)) - voxels;
  };
  const InterpolationKernels& kernels = interpolation_kernels();
  run(target, workspace, prepare, float_kernels().locate,
      [&](const Taps* taps, const BlendAxes& blend, std::byte* row, int length) {
        const std::span out(reinterpret_cast<float*>(row), length);
        if (taps != nullptr) return kernels.cubic(coefficients + margin, voxels + margin, *taps, blend, out);
        std::ranges::fill(out, kOutside);
      });
}

void Resampler::pick(const MutableView& target, int64_t element_size, uint64_t fill, const Workspace& workspace,
                     Load load) const {
  const auto pick_one = kPickBySize.at(std::countr_zero(static_cast<uint64_t>(element_size)));
  pick_one(nullptr, nullptr, fill, workspace.block, 1);
  std::byte* const block = workspace.block + element_size;
  run(
      target, workspace, [&](const Tile& tile) { load(dense(block, tile.loaded, element_size)); },
      float_kernels().locate_nearest,
      [&](const Taps* taps, const BlendAxes&, std::byte* row, int length) {
        pick_one(block, taps, fill, row, length);
      });
}

void Resampler::vote(const MutableView& target, int64_t element_size, uint64_t fill, const Workspace& workspace,
                     Load load) const {
  const int size = std::countr_zero(static_cast<uint64_t>(element_size));
  const InterpolationKernels::Vote vote_row = interpolation_kernels().vote.at(size);
  run(
      target, workspace, [&](const Tile& tile) { load(dense(workspace.block, tile.loaded, element_size)); },
      float_kernels().locate,
      [&](const Taps* taps, const BlendAxes& blend, std::byte* row, int length) {
        if (taps == nullptr) return kPickBySize[size](nullptr, nullptr, fill, row, length);
        vote_row(workspace.block, *taps, blend, fill, row, length);
      });
}

}  // namespace patchfeed
