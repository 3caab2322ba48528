// The part of Resampler that finds where each row of a tile lies in its block.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/displacement.h"
#include "kernels/resampler.h"

namespace patchfeed {
namespace {

constexpr float kFar = std::numeric_limits<float>::max();

double real(int64_t number) { return static_cast<double>(number); }

}  // namespace

struct Resampler::Course {
  Taps base{};
  Taps taps{};
  Shifts shifts{};
  const Tile& tile;
  Displacement* displacement;
  FloatKernels::Locate locate;
  BlendAxes blend;
  Coords strides;
  std::array<Walk, kMaxSpatialRank> all_walks{};
  std::span<Walk> walks;
  // Each walk's position at the first output of a plane, less what the last two axes add.
  Point plane_start{};
  // The simple axes that follow the rows' number, and what each gives the rows at hand.
  int stepping_count = 0;
  std::array<int, kMaxSpatialRank> stepping{};
  std::array<std::array<Tap, kRowsAtOnce>, kMaxSpatialRank> steps{};
};

// In float64, so that a resampled voxel is the same in every window that holds it.
Resampler::Tap Resampler::tap(int axis, const Coords& output, const Box& block) const {
  const double given = position(axis, output);
  const double place = std::clamp(footprint_.in_store(axis, padded(axis, given)) - real(block.start[axis]), 0.0,
                                  real(block.size[axis] - 1));
  // As for samplers, a tie goes up even where a map's rounding has put it just below.
  const double nearest = std::floor(place + (footprint_.map ? 0.5 + 1e-7 : 0.5));
  const double corner = blends(axis, block) ? std::min(std::floor(place), real(block.size[axis] - 2)) : nearest;
  return {static_cast<int64_t>(corner), static_cast<int64_t>(nearest), static_cast<float>(place - corner),
          footprint_.pad == Pad::kConstant && (given < axes_[axis].from || given >= axes_[axis].to)};
}

Walk Resampler::walk(int axis, const Tile& tile) const {
  const Box& block = tile.block;
  const Axis& own = axes_[axis];
  const auto top = static_cast<float>(block.size[axis] - 1);
  Walk walk{.step = static_cast<float>(stored_slope(axis, footprint_.rank() - 1)),
            .inside_from = -kFar,
            .inside_to = kFar,
            .highest = top,
            .last_corner = std::max(0.0F, top - 1),
            .stride = static_cast<float>(c_strides(tile.loaded.size, 1)[axis]),
            .reach = own.oblique ? kFar : static_cast<float>(own.reach * footprint_.density(axis)) * 1.001F,
            .axis = axis};
  const auto in_block = [&](double position) {
    return static_cast<float>(footprint_.in_store(axis, position) - real(block.start[axis]));
  };
  if (footprint_.pad == Pad::kConstant) {
    walk.inside_from = in_block(own.oblique ? footprint_.map->from[axis] : own.from);
    walk.inside_to = in_block(own.oblique ? footprint_.map->to[axis] : own.to);
  }
  if (own.oblique) return walk;
  // The nearer mirror, since positions about a far one would lose their fractions.
  const bool from_end = std::abs(in_block(own.high)) < std::abs(in_block(own.low));
  const auto period = static_cast<float>(2 * (own.high - own.low) * footprint_.density(axis));
  walk.mirror = in_block(from_end ? own.high : own.low);
  if (footprint_.pad == Pad::kReflect) walk.period = from_end ? -period : period;
  walk.lowest = std::clamp(in_block(own.low), 0.0F, top);
  walk.highest = std::clamp(in_block(own.high), 0.0F, top);
  return walk;
}

BlendAxes Resampler::blend_of(const Tile& tile) const {
  const int last = footprint_.rank() - 1;
  BlendAxes blend{blends(last, tile.block), last};
  for (int axis = 0; axis < last; ++axis) {
    if (!blends(axis, tile.block)) continue;
    blend.axes[blend.count] = axis;
    blend.strides[blend.count++] = static_cast<int32_t>(c_strides(tile.loaded.size, 1)[axis]);
  }
  blend.is_level = axes_[last].follows == last && footprint_.pad != Pad::kReflect;
  for (int axis = 0; axis < last; ++axis) blend.is_level &= axes_[axis].follows >= 0 && axes_[axis].follows != last;
  return blend;
}

// The simple axis that follows the rows is the same in all of a tile's.
void Resampler::tap_rows(const Tile& tile, Taps& base, Taps& taps) const {
  const int last = footprint_.rank() - 1;
  for (int axis = 0; axis <= last; ++axis) {
    if (axes_[axis].follows != last) continue;
    const int64_t stride = c_strides(tile.loaded.size, 1)[axis];
    Coords output = tile.outputs.start;
    for (int j = 0; j < tile.outputs.size[last]; ++j, ++output[last]) {
      const Tap own = tap(axis, output, tile.block);
      base.corner[j] = static_cast<int32_t>(own.corner * stride);
      base.nearest[j] = own.outside ? -1 : static_cast<int32_t>(own.nearest * stride);
      taps.fraction[axis][j] = own.fraction;
    }
  }
}

// Whether its way along the oblique axes is straight, with nothing padded.
bool Resampler::is_plain_row(const Box& row) const {
  for (int axis = 0; axis < footprint_.rank(); ++axis) {
    if (!axes_[axis].oblique) continue;
    const Range range = range_of(axis, row);
    if (axes_[axis].reach > 0 || range.low < axes_[axis].low || range.high > axes_[axis].high) return false;
  }
  return true;
}

// Padding goes by the stream's axes, and so has to come before the map. This replaces the oblique axes' elastic
// displacements by their positions in the block.
void Resampler::trace_oblique_row(const Box& row, const Box& block, Shifts& shifts) const {
  const int last = footprint_.rank() - 1;
  const auto length = static_cast<int>(row.size[last]);
  const bool bounded = footprint_.pad == Pad::kConstant;
  std::array<Taps::Row<double>, kMaxSpatialRank> places;
  Taps::Row<bool> outside{};
  for (int number = 0; number <= last; ++number) {
    const Axis& axis = axes_[number];
    const double start = position(number, row.start);
    for (int j = 0; j < length; ++j) {
      const double place = start + j * axis.slope[last] + (axis.reach > 0 ? shifts[number][j] : 0);
      const bool is_within = !axis.oblique || (place >= axis.low && place < axis.high);
      outside[j] |= bounded && !is_within;
      places[number][j] = is_within || bounded ? place : padded(number, place);
    }
  }
  for (int number = 0; number <= last; ++number) {
    if (!axes_[number].oblique) continue;
    const Point& weights = footprint_.map->matrix[number];
    const double offset = footprint_.map->offset[number] - real(block.start[number]);
    for (int j = 0; j < length; ++j) {
      double sum = offset;
      for (int other = 0; other <= last; ++other) sum += weights[other] * places[other][j];
      shifts[number][j] = outside[j] ? kFar : static_cast<float>(sum);
    }
  }
}

void Resampler::aim_oblique(std::span<Walk> walks, const Box& row, const Box& block, Shifts& shifts) const {
  const bool is_plain = is_plain_row(row);
  if (!is_plain) trace_oblique_row(row, block, shifts);
  for (Walk& own : walks) {
    if (!axes_[own.axis].oblique) continue;
    own.step = is_plain ? static_cast<float>(stored_slope(own.axis, footprint_.rank() - 1)) : 0;
    own.start = is_plain ? static_cast<float>(stored_position(own.axis, row.start) - real(block.start[own.axis])) : 0;
    own.shift = is_plain ? nullptr : shifts[own.axis].data();
  }
}

inline void Resampler::aim(Course& course, const Box& row) const {
  const int last = footprint_.rank() - 1;
  const Box& block = course.tile.block;
  for (Walk& own : course.walks) {
    const Axis& axis = axes_[own.axis];
    // The sums of position(), in its order.
    double place = course.plane_start[own.axis];
    if (last > 0) place += axis.slope[last - 1] * real(row.start[last - 1]);
    place += axis.slope[last] * real(row.start[last]);
    if (footprint_.map || footprint_.stored[own.axis] != footprint_.shape[own.axis]) {
      place = footprint_.in_store(own.axis, place);
    }
    own.start = static_cast<float>(place - real(block.start[own.axis]));
    if (axis.reach == 0) continue;
    own.shift = course.shifts[own.axis].data();
    course.displacement->along_row(row.start, own.axis, course.shifts[own.axis].data());
  }
  if (has_oblique_) aim_oblique(course.walks, row, block, course.shifts);
}

void Resampler::run_plane(Course& course, const Box& plane, const MutableView& target, RowSink sink) const {
  const int last = footprint_.rank() - 1;
  const int across = std::max(0, last - 1);
  const auto length = static_cast<int>(plane.size[last]);
  Tap shared;
  const auto take = [&](Tap& sum, int axis, const Tap& own) {
    sum = {sum.corner + own.corner * course.strides[axis], sum.nearest + own.nearest * course.strides[axis], 0,
           sum.outside || own.outside};
    if (!axes_[axis].between) return;
    // In whole vectors, since kernels load them so.
    float* fractions = course.taps.fraction[axis].data();
    for (int j = 0; j < length; j += Taps::kLanes) std::fill_n(fractions + j, Taps::kLanes, own.fraction);
  };
  for (int axis = 0; axis <= last; ++axis) {
    const Axis& own = axes_[axis];
    if (own.follows >= 0 && own.follows < last - 1) take(shared, axis, tap(axis, plane.start, course.tile.block));
    course.plane_start[axis] = own.origin;
    for (int from = 0; from < last - 1; ++from) course.plane_start[axis] += own.slope[from] * real(plane.start[from]);
  }
  const int64_t rows = last > 0 ? plane.size[across] : 1;
  Box row = plane;
  if (last > 0) row.size[across] = 1;
  std::byte* out = target.at(row.start);
  for (int64_t y = 0; y < rows; ++y, ++row.start[across], out += target.strides[across]) {
    Tap sum = shared;
    for (int i = 0; i < course.stepping_count; ++i) take(sum, course.stepping[i], course.steps[i][y]);
    if (sum.outside) {
      sink(nullptr, course.blend, out, length);
      continue;
    }
    aim(course, row);
    course.locate(course.base, static_cast<int32_t>(sum.corner), static_cast<int32_t>(sum.nearest), course.walks,
                  length, course.taps);
    sink(&course.taps, course.blend, out, length);
  }
}

void Resampler::run_tile(const Tile& tile, const MutableView& target, Displacement* displacement,
                         FloatKernels::Locate locate, RowSink sink) const {
  const int last = footprint_.rank() - 1;
  Course course{.tile = tile,
                .displacement = displacement,
                .locate = locate,
                .blend = blend_of(tile),
                .strides = c_strides(tile.loaded.size, 1)};
  tap_rows(tile, course.base, course.taps);
  size_t count = 0;
  for (int axis = 0; axis <= last; ++axis) {
    if (axes_[axis].follows < 0) course.all_walks[count++] = walk(axis, tile);
    if (last > 0 && axes_[axis].follows == last - 1) course.stepping[course.stepping_count++] = axis;
  }
  course.walks = std::span(course.all_walks).first(count);
  if (displacement != nullptr) displacement->start_tile(tile.outputs);

  Coords band_shape = tile.outputs.size;
  if (last > 0) band_shape[last - 1] = kRowsAtOnce;
  Coords plane_shape = band_shape;
  for (int axis = 0; axis < last - 1; ++axis) plane_shape[axis] = 1;
  for_each_tile(tile.outputs, band_shape, [&](const Box& band) {
    for (int i = 0; i < course.stepping_count; ++i) {
      Coords output = band.start;
      for (int64_t y = 0; y < band.size[last - 1]; ++y, ++output[last - 1]) {
        course.steps[i][y] = tap(course.stepping[i], output, tile.block);
      }
    }
    for_each_tile(band, plane_shape, [&](const Box& plane) { run_plane(course, plane, target, sink); });
  });
}

}  // namespace patchfeed
