#include "kernels/resampler.h"

#include <bit>
#include <cmath>

#include "base/error.h"
#include "kernels/displacement.h"

namespace patchfeed {
namespace {

// Covers the rounding of positions to float32.
constexpr double kMargin = 1.0 / 64;

double real(int64_t number) { return static_cast<double>(number); }
bool is_whole(double number) { return number == std::floor(number); }

template <typename T>
void pick_row(const std::byte* block, const Taps* taps, uint64_t fill, std::byte* row, int length) {
  T* out = reinterpret_cast<T*>(row);
  if (taps == nullptr) {
    std::fill_n(out, length, static_cast<T>(fill));
    return;
  }
  const T* elements = reinterpret_cast<const T*>(block);
#pragma GCC unroll 4
  for (int j = 0; j < length; ++j) out[j] = taps->nearest[j] < 0 ? static_cast<T>(fill) : elements[taps->nearest[j]];
}

}  // namespace

Resampler::Resampler(const Footprint& footprint, int64_t capacity)
    : footprint_(footprint),
      capacity_(capacity),
      stored_region_(stored_under(footprint.region, footprint.shape, footprint.stored)) {
  const Warp& warp = footprint.warp;
  for (int number = 0; number < footprint.rank(); ++number) {
    Axis& axis = axes_[number];
    axis.origin = footprint.pivot[number];
    int inputs = 0;
    for (int from = 0; from < footprint.rank(); ++from) {
      const double weight = warp.matrix[number][from];
      if (weight == 0) continue;
      axis.origin += weight * footprint.first[from];
      axis.slope[from] = weight * footprint.step[from];
      axis.follows = from;
      ++inputs;
      if (warp.elastic && (warp.elastic->axes >> from & 1U) != 0)
        axis.reach += std::abs(weight) * warp.elastic->magnitude;
    }
    if (inputs != 1 || axis.reach > 0) axis.follows = -1;
    axis.between = axis.follows < 0 || footprint.shape[number] != footprint.stored[number] || !is_whole(axis.origin) ||
                   !is_whole(axis.slope[axis.follows]);
  }
}

std::optional<MutableView> Resampler::as_window(const MutableView& target) const {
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

// The position within the region that stands in for `position`.
double Resampler::padded(int axis, double position) const {
  const double low = real(footprint_.region.start[axis]);
  const double span = real(footprint_.region.size[axis] - 1);
  if (footprint_.pad == Pad::kReflect && span > 0) position = low + std::abs(std::remainder(position - low, 2 * span));
  return std::clamp(position, low, low + span);
}

// Dividing last keeps a position that is halfway between two stored voxels exactly there.
double Resampler::in_store(int axis, double position) const {
  if (footprint_.stored[axis] == footprint_.shape[axis]) return position;
  return (position + 0.5) * real(footprint_.stored[axis]) / real(footprint_.shape[axis]) - 0.5;
}

Box Resampler::block_of(const Box& outputs) const {
  Box block = outputs;
  for (int number = 0; number < footprint_.rank(); ++number) {
    const Axis& axis = axes_[number];
    const double slack = axis.follows < 0 ? axis.reach + kMargin : 0;
    Coords lowest = outputs.start;
    Coords highest = outputs.start;
    for (int from = 0; from < footprint_.rank(); ++from) {
      (axis.slope[from] < 0 ? lowest : highest)[from] += outputs.size[from] - 1;
    }
    const double from = position(number, lowest) - slack;
    const double to = position(number, highest) + slack;
    const double first = real(footprint_.region.start[number]);
    const double span = real(footprint_.region.size[number] - 1);
    if (footprint_.pad == Pad::kConstant && (to < first - 0.5 || from >= first + span + 0.5)) {
      return {outputs.start, Coords::filled(outputs.rank(), 0)};
    }
    double low = std::min(padded(number, from), padded(number, to));
    double high = std::max(padded(number, from), padded(number, to));
    if (footprint_.pad == Pad::kReflect && span > 0) {
      const auto passes = [&](double mirror) {
        return std::floor((to - mirror) / (2 * span)) >= std::ceil((from - mirror) / (2 * span));
      };
      if (passes(first)) low = first;
      if (passes(first + span)) high = first + span;
    }
    const auto stored = [&](double place) {
      return std::clamp(static_cast<int64_t>(place), stored_region_.start[number], stored_region_.end(number) - 1);
    };
    block.start[number] = stored(std::floor(in_store(number, low)));
    block.size[number] = stored(std::ceil(in_store(number, high))) - block.start[number] + 1;
  }
  return block;
}

// Halves `outputs` until a block fits, each time on the axis that leaves the least to read.
void Resampler::split(const Box& outputs, FunctionRef<void(const Tile&)> visit) const {
  const int last = footprint_.rank() - 1;
  const Box block = block_of(outputs);
  const int64_t voxels = checked_product(block.size);
  const bool fits = voxels >= 0 && voxels <= capacity_;
  if (fits && outputs.size[last] <= Taps::kLength) return visit({outputs, block});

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
      const Coords size = block_of(half).size;
      double rows = 1;
      for (int outer = 0; outer < last; ++outer) rows *= real(size[outer]);
      cost += rows * (real(size[last]) + kRowCost);
    }
    if (cost >= least) continue;
    least = cost;
    best = halves;
  }
  if (best[0].rank() == 0)
    fail(ErrorCode::kInternal, "one resampled voxel needs a block of {}", shape_text(block.size));
  for (const Box& half : best) split(half, visit);
}

void Resampler::for_each_block(FunctionRef<void(const Box&)> visit) const {
  split(Box::whole(footprint_.size), [&](const Tile& tile) {
    if (!tile.block.empty()) visit(tile.block);
  });
}

// In float64, so that a resampled voxel is the same in every window that holds it.
Resampler::Tap Resampler::tap(int axis, const Coords& output, const Box& block) const {
  const double given = position(axis, output);
  const double place =
      std::clamp(in_store(axis, padded(axis, given)) - real(block.start[axis]), 0.0, real(block.size[axis] - 1));
  const bool interpolates = axes_[axis].between && block.size[axis] > 1;
  const double corner = interpolates ? std::min(std::floor(place), real(block.size[axis] - 2)) : place;
  return {static_cast<int64_t>(corner), static_cast<int64_t>(std::floor(place + 0.5)),
          static_cast<float>(place - corner),
          footprint_.pad == Pad::kConstant &&
              (given < real(footprint_.region.start[axis]) - 0.5 || given >= real(footprint_.region.end(axis)) - 0.5)};
}

Walk Resampler::walk(int axis, const Box& block) const {
  const auto in_block = [&](double position) {
    return static_cast<float>(in_store(axis, position) - real(block.start[axis]));
  };
  const double first = real(footprint_.region.start[axis]);
  const double last = real(footprint_.region.end(axis) - 1);
  const auto top = static_cast<float>(block.size[axis] - 1);
  const bool bounded = footprint_.pad == Pad::kConstant;
  constexpr float kFar = std::numeric_limits<float>::max();
  // The nearer mirror, since positions about a far one would lose their fractions.
  const bool from_end = std::abs(in_block(last)) < std::abs(in_block(first));
  const auto period = static_cast<float>(2 * (last - first) * footprint_.density(axis));
  return {.step = static_cast<float>(axes_[axis].slope[footprint_.rank() - 1] * footprint_.density(axis)),
          .inside_from = bounded ? in_block(first - 0.5) : -kFar,
          .inside_to = bounded ? in_block(last + 0.5) : kFar,
          .mirror = in_block(from_end ? last : first),
          .period = footprint_.pad == Pad::kReflect ? (from_end ? -period : period) : 0,
          .lowest = std::clamp(in_block(first), 0.0F, top),
          .highest = std::clamp(in_block(last), 0.0F, top),
          .last_corner = std::max(0.0F, top - 1),
          .stride = static_cast<float>(c_strides(block.size, 1)[axis]),
          .axis = axis};
}

BlendAxes Resampler::blend_of(const Box& block) const {
  const int last = footprint_.rank() - 1;
  BlendAxes blend{axes_[last].between && block.size[last] > 1, last};
  for (int axis = 0; axis < last; ++axis) {
    if (!axes_[axis].between || block.size[axis] == 1) continue;
    blend.axes[blend.count] = axis;
    blend.strides[blend.count++] = static_cast<int32_t>(c_strides(block.size, 1)[axis]);
  }
  blend.ahead = offset_of_coming_row(block);
  return blend;
}

int32_t Resampler::offset_of_coming_row(const Box& block) const {
  constexpr double kRowsAhead = 3;
  const int last = footprint_.rank() - 1;
  if (last == 0 || axes_[last].follows == last) return 0;
  double offset = 0;
  for (int axis = 0; axis <= last; ++axis) {
    const double voxels = std::round(kRowsAhead * axes_[axis].slope[last - 1] * footprint_.density(axis));
    offset += voxels * real(c_strides(block.size, 1)[axis]);
  }
  return std::abs(offset) < real(block.size.product()) ? static_cast<int32_t>(offset) : 0;
}

// The simple axis that follows the rows is the same in all of a tile's.
void Resampler::tap_rows(const Tile& tile, Taps& base, Taps& taps) const {
  const int last = footprint_.rank() - 1;
  for (int axis = 0; axis <= last; ++axis) {
    if (axes_[axis].follows != last) continue;
    const int64_t stride = c_strides(tile.block.size, 1)[axis];
    Coords output = tile.outputs.start;
    for (int j = 0; j < tile.outputs.size[last]; ++j, ++output[last]) {
      const Tap own = tap(axis, output, tile.block);
      base.corner[j] = static_cast<int32_t>(own.corner * stride);
      base.nearest[j] = own.outside ? -1 : static_cast<int32_t>(own.nearest * stride);
      taps.fraction[axis][j] = own.fraction;
    }
  }
}

void Resampler::run_tile(const Tile& tile, const MutableView& target, Displacement* displacement,
                         FloatKernels::Locate locate, RowSink sink) const {
  const int last = footprint_.rank() - 1;
  const auto length = static_cast<int>(tile.outputs.size[last]);
  const Coords strides = c_strides(tile.block.size, 1);
  const BlendAxes blend = blend_of(tile.block);
  Taps base{};
  Taps taps{};
  tap_rows(tile, base, taps);
  std::array<Walk, kMaxSpatialRank> all_walks;
  std::array<Taps::Row<float>, kMaxSpatialRank> shifts{};
  size_t count = 0;
  for (int axis = 0; axis <= last; ++axis) {
    if (axes_[axis].follows >= 0) continue;
    all_walks[count] = walk(axis, tile.block);
    all_walks[count++].shift = axes_[axis].reach > 0 ? shifts[axis].data() : nullptr;
  }
  const std::span<Walk> walks(all_walks.data(), count);
  if (displacement != nullptr) displacement->start_tile(tile.outputs.start[last], length);

  Coords one_row = Coords::filled(last + 1, 1);
  one_row[last] = length;
  for_each_tile(tile.outputs, one_row, [&](const Box& row) {
    int64_t corner = 0;
    int64_t nearest = 0;
    for (int axis = 0; axis <= last; ++axis) {
      if (axes_[axis].follows < 0 || axes_[axis].follows == last) continue;
      const Tap own = tap(axis, row.start, tile.block);
      if (own.outside) return sink(nullptr, blend, target.at(row.start), length);
      corner += own.corner * strides[axis];
      nearest += own.nearest * strides[axis];
      if (axes_[axis].between) taps.fraction[axis].fill(own.fraction);
    }
    for (Walk& own : walks) {
      own.start =
          static_cast<float>(in_store(own.axis, position(own.axis, row.start)) - real(tile.block.start[own.axis]));
      if (own.shift != nullptr) displacement->along_row(row.start, own.axis, shifts[own.axis].data());
    }
    locate(base, static_cast<int32_t>(corner), static_cast<int32_t>(nearest), walks, length, taps);
    sink(&taps, blend, target.at(row.start), length);
  });
}

void Resampler::run(const MutableView& target, int64_t element_size, const Workspace& workspace, Load load,
                    FloatKernels::Locate locate, RowSink sink) const {
  std::optional<Displacement> displacement;
  if (footprint_.warp.elastic) displacement.emplace(footprint_, workspace.controls);
  split(target.box, [&](const Tile& tile) {
    if (workspace.tiles != nullptr && !workspace.tiles->take()) return;
    if (!tile.block.empty()) {
      load({workspace.block, tile.block, c_strides(tile.block.size, element_size)});
      return run_tile(tile, target, displacement ? &*displacement : nullptr, locate, sink);
    }
    const int last = footprint_.rank() - 1;
    for_each_tile(tile.outputs, slab_shape(tile.outputs.size, tile.outputs.size[last]),
                  [&](const Box& row) { sink(nullptr, {}, target.at(row.start), static_cast<int>(row.size[last])); });
  });
}

void Resampler::interpolate(const MutableView& target, const Workspace& workspace, Load load) const {
  const FloatKernels& kernels = float_kernels();
  run(target, sizeof(float), workspace, load, kernels.locate,
      [&](const Taps* taps, const BlendAxes& blend, std::byte* row, int length) {
        const std::span out(reinterpret_cast<float*>(row), length);
        if (taps != nullptr) return kernels.blend(reinterpret_cast<const float*>(workspace.block), *taps, blend, out);
        std::ranges::fill(out, kOutside);
      });
}

void Resampler::pick(const MutableView& target, int64_t element_size, uint64_t fill, const Workspace& workspace,
                     Load load) const {
  constexpr std::array kBySize{pick_row<uint8_t>, pick_row<uint16_t>, pick_row<uint32_t>, pick_row<uint64_t>};
  const auto pick_one = kBySize.at(std::countr_zero(static_cast<uint64_t>(element_size)));
  run(target, element_size, workspace, load, float_kernels().locate_nearest,
      [&](const Taps* taps, const BlendAxes&, std::byte* row, int length) {
        pick_one(workspace.block, taps, fill, row, length);
      });
}

}  // namespace patchfeed
