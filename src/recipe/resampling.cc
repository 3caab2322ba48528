#include "recipe/resampling.h"

#include <algorithm>
#include <cmath>

namespace patchfeed {
namespace {

// Headers round their lengths.
constexpr double kRounding = 1 + 1e-4;
// A level whose shape was rounded has voxels a little longer than its nominal ones.
constexpr double kLevelRounding = 1.05;

double real(int64_t number) { return static_cast<double>(number); }

double norm(const Point& row) {
  double squares = 0;
  for (const double weight : row) squares += weight * weight;
  return std::sqrt(squares);
}

Box voxels_of(const SourceArray& array) {
  return {without_first(array.extent().start), without_first(array.extent().size)};
}

// A level covers what its array does, though its own voxels may end a little sooner.
StoredMap map_of(const SourceArray& level, const SourceArray& array) {
  const VoxelMap own = level.to_stored();
  const VoxelMap finest = array.to_stored();
  const Box covered = voxels_of(array);
  StoredMap map{own.matrix, own.offset, voxels_of(level)};
  for (int axis = 0; axis < covered.rank(); ++axis) {
    const double ratio = norm(own.matrix[axis]) / norm(finest.matrix[axis]);
    const auto edge = [&](int64_t voxel) {
      return (real(voxel) - 0.5 - finest.offset[axis]) * ratio + own.offset[axis];
    };
    map.from[axis] = edge(covered.start[axis]);
    map.to[axis] = edge(covered.end(axis));
    if (!array.covered()) continue;
    map.from[axis] = (real(array.covered()->start[axis]) - 0.5) * own.matrix[axis][axis] + own.offset[axis];
    map.to[axis] = (real(array.covered()->end(axis)) - 0.5) * own.matrix[axis][axis] + own.offset[axis];
  }
  return map;
}

// The length of the field's voxels in stored ones, on each stored axis. A mere tilt shrinks nothing.
Point shrinkage_of(const Footprint& footprint, const Framing& framing) {
  const auto length = [&](int axis) { return framing.window.voxel[axis] > 0 ? framing.window.voxel[axis] : 1; };
  Point shrinkage{1, 1, 1, 1};
  for (int axis = 0; axis < footprint.rank(); ++axis) {
    shrinkage[axis] = footprint.density(axis) * framing.steps[axis];
    if (!footprint.is_oblique(axis)) continue;
    Point in_a_unit{};
    for (int from = 0; from < footprint.rank(); ++from)
      in_a_unit[from] = footprint.map->matrix[axis][from] / length(from);
    shrinkage[axis] *= length(axis) * norm(in_a_unit);
  }
  return shrinkage;
}

}  // namespace

Resampling::Resampling(const Framing& framing, const Field& field, const SourceArray& array,
                       Interpolation interpolation, Pad pad)
    : field_(field),
      level_(&array),
      interpolation_(interpolation),
      footprint_(framing.footprint),
      capacity_(field.capacity) {
  footprint_.pad = pad;
  if (array.map()) {
    footprint_.map = map_of(array, array);
  } else if (array.stored_shape() == footprint_.shape) {
    footprint_.region = intersect(footprint_.region, voxels_of(array));
  } else {
    footprint_.stored = array.stored_shape();
  }
  if (footprint_.region.empty()) return;
  if (capacity_ > 0 && !array.levels().empty()) choose_level(framing);
  choose_kernels(shrinkage_of(footprint_, framing));
}

void Resampling::choose_level(const Framing& framing) {
  const SourceArray& array = *level_;
  const Point finest = shrinkage_of(footprint_, framing);
  double least = finest[0] * finest[1] * finest[2] * finest[3];
  for (const SourceArray& level : array.levels()) {
    Footprint footprint = framing.footprint;
    footprint.pad = footprint_.pad;
    footprint.map = map_of(level, array);
    const Point own = shrinkage_of(footprint, framing);
    bool is_fine_enough = true;
    for (int axis = 0; axis < footprint.rank(); ++axis) {
      // A lone slice stays one, whatever thickness its levels claim.
      if (array.extent().size[axis + 1] == 1) continue;
      is_fine_enough &= own[axis] * kLevelRounding >= std::min(1.0, finest[axis]);
    }
    const double voxels = own[0] * own[1] * own[2] * own[3];
    if (!is_fine_enough || voxels >= least) continue;
    least = voxels;
    level_ = &level;
    footprint_ = footprint;
  }
}

void Resampling::choose_kernels(const Point& shrinkage) {
  const double most = std::ranges::max(shrinkage);
  const bool averages = interpolation_ == Interpolation::kAuto && !field_.is_label;
  if (averages) interpolation_ = Interpolation::kLinear;
  if (interpolation_ == Interpolation::kAuto) {
    interpolation_ = most > kRounding ? Interpolation::kVote : Interpolation::kNearest;
  }
  // Up to 2, every voxel has a part in some linear interpolation.
  if (most <= 2 * kRounding || !(averages || interpolation_ == Interpolation::kVote)) return;
  // A vote among votes is not one among the voxels, so a label's cells take in every axis that shrinks.
  Point widths = shrinkage;
  for (double& width : widths) {
    if (width <= (averages ? 2 : 1) * kRounding) width = 1;
    cell_voxels_ *= width;
  }
  // Cells and their voxels share the block.
  capacity_ /= 2;
  reducer_.emplace(footprint_, widths, capacity_);
}

Resampler Resampling::resampler() const {
  if (!reducer_) return {footprint_, capacity_, order_of(interpolation_)};
  // Cells are much work, so their tiles are small enough to be shared out. An elastic warp needs all the room.
  constexpr double kLeastCells = 1 << 14;
  const double cells = std::max(kLeastCells, 8 * real(capacity_) / cell_voxels_);
  return {reducer_->footprint(),
          footprint_.warp.elastic ? capacity_ : std::min(capacity_, static_cast<int64_t>(cells))};
}

void Resampling::place(const Input& input, const ValueMap& map, const Placement& placement, const Cover& cover,
                       Reader& reader) const {
  placement.fill_outside(input.dtype, input.rules.missing);
  // Where every voxel gives the same, there is nothing to read.
  if (input.rules.otherwise && !input.rules.nodata) return placement.fill_inside(input.dtype, *input.rules.otherwise);
  const auto copy = [&](const View& from, const MutableView& to) {
    cover.for_each_part(from.box, [&](const Box& part) {
      if (!(part == from.box ? map.copy(from, to) : map.copy(from.slice(part), to.slice(part))))
        fail_inexact(field_, *level_);
    });
    return true;
  };
  const auto read = [&](const Box& box) {
    bool lies_in_planes = true;
    level_->read(box, reader, [&](const View& piece) {
      const int planes = std::max(0, piece.box.rank() - 3);
      lies_in_planes = std::ranges::is_sorted(piece.strides.begin() + planes, piece.strides.end(), std::greater(),
                                              [](int64_t stride) { return std::abs(stride); });
      (void)placement.place_with(piece, copy);
    });
    return lies_in_planes;
  };
  // pread copies all that it is asked for, so it is asked only for the rows under the tile. That would read a
  // transposed file many times over.
  const ArrayInfo& info = level_->volume().info();
  const bool trims = reader.copies() && info.access != Access::kDecoded && info.chunk.rank() == 0;
  (trims ? cover : Cover()).for_each_slab(placement.needed(), read);
}

void Resampling::write(const Input& input, const MutableView& out, const Workspace& workspace, Reader& reader) const {
  if (footprint_.region.empty()) return fill(out, input.dtype, input.rules.missing);
  const Resampler own_resampler = resampler();
  const ValueMap map(level_->volume().info().encoding, input.dtype, input.must_be_exact, input.rules);
  // A reader serves one thread, so each helper copies this one, which nobody uses.
  const Reader model = reader;
  if (const std::optional<MutableView> window = own_resampler.as_window(out)) {
    const int64_t planes = window->box.size[0];
    return split_range(planes, window->box.size.product() / planes, [&](int64_t first, int64_t end) {
      Box slab = window->box;
      slab.start[0] += first;
      slab.size[0] = end - first;
      Reader own = model;
      place(input, map,
            {in_channel(input.channel, window->slice(slab)), in_channel(input.channel, footprint_.region),
             footprint_.pad},
            {}, end - first == planes ? reader : own);
    });
  }
  const Box readable = in_channel(input.channel, footprint_.readable());
  // Reading a voxel is about an eighth of the work of making one.
  const double work = real(out.box.size.product()) * std::max(1.0, cell_voxels_ / 8);
  split_work(useful_pieces(static_cast<int64_t>(std::min(work, 0x1p40))), true,
             [&](Claims& tiles, std::span<std::byte> scratch) {
               Reader own = model;
               Resampler::Workspace room = scratch.empty() ? workspace.resampler : workspace.resampler_in(scratch);
               room.tiles = &tiles;
               Cover cover;
               if (!reducer_) room.cover = &cover;
               resample(own_resampler, input, out, room, [&](const MutableView& block) {
                 place(input, map, {in_channel(input.channel, block), readable, Pad::kReflect}, cover,
                       scratch.empty() ? reader : own);
               });
             });
}

void Resampling::resample(const Resampler& resampler, const Input& input, const MutableView& out,
                          const Resampler::Workspace& room, Resampler::Load load) const {
  const int64_t size = size_of(input.dtype);
  const bool votes = interpolation_ == Interpolation::kVote;
  const auto reduce = [&](const MutableView& cells) {
    std::byte* const buffer = room.block + (capacity_ + 1) * size;
    votes ? reducer_->vote(cells, size, buffer, load) : reducer_->average(cells, buffer, load);
  };
  const Resampler::Load source = reducer_ ? Resampler::Load(reduce) : load;
  const uint64_t outside = element_of(input.dtype, input.rules.missing);
  if (votes) return resampler.vote(out, size, outside, room, source);
  if (interpolation_ == Interpolation::kNearest) return resampler.pick(out, size, outside, room, source);
  resampler.interpolate(out, room, source);
}

void Resampling::list_reads(ReadVisitor visit) const {
  if (footprint_.region.empty()) return;
  const auto announce = [&](const Box& voxels) {
    const Box& all = level_->extent();
    level_->list_reads({prepend(all.start[0], voxels.start), prepend(all.size[0], voxels.size)}, visit);
  };
  const Resampler own_resampler = resampler();
  const std::optional<MutableView> window =
      own_resampler.as_window({nullptr, Box::whole(footprint_.size), footprint_.size});
  if (window) return announce(Placement(*window, footprint_.region, footprint_.pad).needed());
  const Box readable = footprint_.readable();
  own_resampler.for_each_block([&](const Box& block) {
    announce(reducer_ ? reducer_->stored_box(block)
                      : Placement({nullptr, block, block.size}, readable, Pad::kReflect).needed());
  });
}

}  // namespace patchfeed
