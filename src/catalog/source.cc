#include "catalog/source.h"

#include <cmath>
#include <functional>

#include "base/error.h"
#include "catalog/axes.h"
#include "catalog/grid_math.h"
#include "catalog/nearest.h"
#include "kernels/warp.h"

namespace patchfeed {
namespace {

// In voxels. A grid that comes so near to whole voxels from the reference's is taken to be there.
constexpr double kOnGrid = 0.02;

// From the voxels of `shape` to those of `stored`, which span the same extent.
VoxelMap spanning(const Coords& shape, const Coords& stored) {
  VoxelMap map;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == stored[axis]) continue;
    map.matrix[axis][axis] = static_cast<double>(stored[axis]) / static_cast<double>(shape[axis]);
    map.offset[axis] = (map.matrix[axis][axis] - 1) / 2;
  }
  return map;
}

// The voxels of `shape` that are nearest to those of `box`.
Box clamped(Box box, const Coords& shape) {
  if (box.empty()) return box;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const int64_t last = std::clamp<int64_t>(box.end(axis) - 1, 0, shape[axis] - 1);
    box.start[axis] = std::clamp<int64_t>(box.start[axis], 0, shape[axis] - 1);
    box.size[axis] = last + 1 - box.start[axis];
  }
  return box;
}

// The axis of the map's values that each of the first `rank` of its arguments most nearly follows.
std::array<int, VoxelMap::kAxes> nearest_axes(const VoxelMap& map, int rank) {
  std::array<int, VoxelMap::kAxes> order{0, 1, 2, 3};
  std::array<int, VoxelMap::kAxes> best = order;
  double best_fit = 0;
  do {
    double fit = 1;
    for (int axis = 0; axis < rank; ++axis) fit *= std::abs(map.matrix[order[axis]][axis]);
    if (fit > best_fit * (1 + 1e-9)) std::tie(best, best_fit) = std::pair(order, fit);
  } while (std::next_permutation(order.begin(), order.begin() + rank));
  return best;
}

}  // namespace

VoxelMap onto_reference(const Viewpoint& viewpoint, const Coords& own_shape) {
  VoxelMap map;
  for (int axis = 0; axis < own_shape.rank(); ++axis) {
    const int own = viewpoint.source_axis[axis];
    const auto stored = static_cast<double>(own_shape[own]);
    const double density =
        own_shape[own] == 0 || viewpoint.cut ? 1 : stored / static_cast<double>(viewpoint.shape[axis]);
    map.matrix[own] = {};
    map.matrix[own][axis] = viewpoint.reversed[axis] ? -density : density;
    map.offset[own] = viewpoint.reversed[axis] ? stored - (density + 1) / 2 : (density - 1) / 2;
  }
  return viewpoint.cut ? map.after(viewpoint.cut->map) : map;
}

SourceArray::SourceArray(std::shared_ptr<Volume> volume, const SourceSpec& source, const CatalogSpec& catalog,
                         int64_t first_channel, int64_t repeats)
    : volume_(std::move(volume)), repeats_(std::max<int64_t>(repeats, 1)) {
  const Coords& shape = volume_->info().shape;
  if (Box::whole(shape).empty() && !source.is_companion && !catalog.every_axis_is_spatial) {
    fail(ErrorCode::kData, "{}: shape {} has no voxels; replace or remove it", volume_->name(), shape_text(shape));
  }
  const AxisRoles roles = roles_of(*volume_, source, catalog, repeats > 0);
  volume_axis_[0] = roles.channel;
  extent_ = {{first_channel}, {roles.channel < 0 ? 1 : shape[roles.channel]}};
  for (const int axis : roles.spatial) {
    volume_axis_[extent_.rank()] = axis;
    spatial_axes_.push_back(axis);
    extent_.start.push_back(0);
    extent_.size.push_back(axis < 0 ? repeats_ : shape[axis]);
  }
  shape_ = stored_ = without_first(extent_.size);
  stated_spacing_ = source.spacing;
  if (!stated_spacing_.empty() && repeats > 0) stated_spacing_.insert(stated_spacing_.begin(), 0);
  if (!stated_spacing_.empty() && std::ssize(stated_spacing_) != shape_.rank() && !source.is_companion) {
    fail(ErrorCode::kSpec, "sources.{}.spacing: has {} axes, but {} has {} spatial ones; give an entry for each",
         source.name, source.spacing.size(), volume_->name(), shape_.rank() - (repeats > 0 ? 1 : 0));
  }
  // Under clip or above, the stated value has been looked for among the stored ones already.
  const bool is_stated =
      (source.nodata || !source.heeds_file_nodata) && source.clip.empty() && !source.above && !source.above_column;
  nodata_ = is_stated ? source.nodata : volume_->info().nodata;
  nodata_is_tag_ = nodata_ && !source.nodata;
  adopt_mark();
  is_label_ = source.is_label;
  is_stated_image_ = source.states_kind && !source.is_label;
  if (!source.remap.empty()) remap_ = std::make_shared<const std::vector<Relabel>>(source.remap);
}

// The mark of a widened volume is no value of the file, and covers whatever nodata the spec states.
void SourceArray::adopt_mark() {
  if (!volume_->info().encoding.narrow) return;
  nodata_ = volume_->info().nodata;
  nodata_is_tag_ = false;
}

Coords SourceArray::own_shape() const {
  Coords shape;
  for (const int64_t axis : spatial_axes_)
    shape.push_back(axis < 0 ? repeats_ : volume_->info().shape[static_cast<int>(axis)]);
  return shape;
}

VoxelMap SourceArray::face(const VoxelMap& map, const Coords& shape) {
  const Coords own = own_shape();
  const std::array<int, VoxelMap::kAxes> order = nearest_axes(map, own.rank());
  VoxelMap seen;
  for (int axis = 0; axis < own.rank(); ++axis) {
    const int from = order[axis];
    volume_axis_[axis + 1] = static_cast<int>(spatial_axes_[from]);
    reversed_[axis + 1] = map.matrix[from][axis] < 0;
    extent_.start[axis + 1] = 0;
    extent_.size[axis + 1] = stored_[axis] = own[from];
    seen.matrix[axis] = map.matrix[from];
    seen.offset[axis] = map.offset[from];
    if (!reversed_[axis + 1]) continue;
    for (double& step : seen.matrix[axis]) step = 0 - step;
    seen.offset[axis] = static_cast<double>(own[from] - 1) - seen.offset[axis];
  }
  shape_ = shape;
  return seen;
}

void SourceArray::see_from(const Viewpoint& viewpoint, const Coords& reference_shape, const VoxelMap& from_reference) {
  Viewpoint unresampled = viewpoint;
  unresampled.cut.reset();
  for (int axis = 0; axis < shape_.rank(); ++axis)
    unresampled.shape[axis] = reference_shape[viewpoint.source_axis[axis]];
  const Coords& grid = unresampled.shape;
  VoxelMap seen = face(from_reference.after(onto_reference(unresampled, reference_shape)), viewpoint.shape);
  place_levels(from_reference.after(onto_reference(viewpoint, reference_shape)));

  VoxelMap shift;
  for (int axis = 0; axis < grid.rank(); ++axis)
    shift.offset[axis] = static_cast<double>(nearest_voxel(seen.offset[axis]));
  const bool is_shifted = distance_between(seen, shift, grid) <= kOnGrid;
  if (viewpoint.cut) return see_cut(*viewpoint.cut, is_shifted ? shift : seen, is_shifted);
  if (is_shifted && stored_ == grid && shift.offset == VoxelMap::Vector{}) return;
  if (!is_shifted || shape_ != grid) {
    map_ = snapped((is_shifted ? shift : seen).after(spanning(shape_, grid)), shape_);
    return;
  }
  stored_ = grid;
  for (int axis = 0; axis < grid.rank(); ++axis) extent_.start[axis + 1] = -static_cast<int64_t>(shift.offset[axis]);
}

void SourceArray::see_cut(const Cut& cut, const VoxelMap& seen, bool is_shifted) {
  VoxelMap map = snapped(seen.after(cut.map), shape_);
  Box kept = cut.kept;
  bool is_copy = true;
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    kept.start[axis] += static_cast<int64_t>(seen.offset[axis]);
    is_copy &= map.matrix[axis][axis] == 1 && map.offset[axis] == std::floor(map.offset[axis]);
  }
  // An array on another grid has no voxels that are the crop's, so its own header says what it covers.
  if (!is_shifted || !Box::whole(stored_).contains(kept) || cut.covered.empty()) {
    map_ = map;
    return;
  }
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    if (is_copy) {
      kept.start[axis] = cut.covered.start[axis] + static_cast<int64_t>(map.offset[axis]);
      kept.size[axis] = cut.covered.size[axis];
      extent_.start[axis + 1] = cut.covered.start[axis];
    }
    cut_off_[axis + 1] = reversed_[axis + 1] ? stored_[axis] - kept.end(axis) : kept.start[axis];
    extent_.size[axis + 1] = kept.size[axis];
    map.offset[axis] -= static_cast<double>(kept.start[axis]);
  }
  stored_ = is_copy ? shape_ : kept.size;
  if (is_copy) return;
  map_ = map;
  covered_ = cut.covered;
}

void SourceArray::place_levels(const VoxelMap& to_own) {
  for (size_t i = 0; i < levels_.size(); ++i) {
    const Level& level = volume_->info().levels[i];
    VoxelMap down;
    for (int axis = 0; axis < spatial_axes_.rank(); ++axis) {
      if (spatial_axes_[axis] < 0) continue;
      down.matrix[axis][axis] = 1 / level.scale[spatial_axes_[axis]];
      down.offset[axis] = -level.offset[spatial_axes_[axis]] / level.scale[spatial_axes_[axis]];
    }
    levels_[i].map_ = snapped(levels_[i].face(down.after(to_own), shape_), shape_);
  }
}

void SourceArray::add_level(std::shared_ptr<Volume> volume) {
  SourceArray level = *this;
  level.levels_ = {};
  level.volume_ = std::move(volume);
  const ArrayInfo& info = level.volume_->info();
  if (volume_->info().encoding.narrow || (nodata_is_tag_ && info.nodata)) level.nodata_ = info.nodata;
  level.adopt_mark();
  level.face({}, level.own_shape());
  levels_.push_back(std::move(level));
}

SourceArray SourceArray::on_grid_of(const SourceArray& other) const {
  SourceArray seen = *this;
  seen.levels_ = {};
  seen.covered_.reset();
  if (!map_ && !other.map_) {
    seen.shape_ = stored_;
    return seen;
  }
  seen.shape_ = other.stored_;
  seen.map_ = snapped(to_stored().after(inverse_of(other.to_stored()).value_or(VoxelMap())), seen.shape_);
  return seen;
}

SourceArray SourceArray::channels(int64_t first, int64_t count, int64_t renumbered) const {
  SourceArray part = *this;
  part.channels_skipped_ += first - extent_.start[0];
  part.extent_.start[0] = renumbered;
  part.extent_.size[0] = count;
  for (SourceArray& level : part.levels_) level = level.channels(first, count, renumbered);
  return part;
}

VoxelMap SourceArray::to_stored() const { return map_ ? *map_ : spanning(shape_, stored_); }

bool SourceArray::is_partial() const {
  if (Box::whole(shape_).empty()) return false;
  if (covered_) return !covered_->contains(Box::whole(shape_));
  if (!map_) return !spatial_part(extent_).contains(Box::whole(stored_));
  const Span span = span_of(*map_, Box::whole(shape_));
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    if (nearest_voxel(span.low[axis]) < extent_.start[axis + 1] ||
        nearest_voxel(span.high[axis]) >= extent_.end(axis + 1))
      return true;
  }
  return false;
}

GridMap SourceArray::grid() const {
  GridMap grid{shape_};
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    const auto own = static_cast<int>(std::ranges::find(spatial_axes_, volume_axis_[axis + 1]) - spatial_axes_.begin());
    const auto stored = static_cast<double>(extent_.size[axis + 1]);
    const double density = stored == 0 ? 1 : stored / static_cast<double>(shape_[axis]);
    grid.source_axis[axis] = own;
    grid.source_shape[own] = extent_.size[axis + 1];
    grid.scale[axis] = reversed_[axis + 1] ? -density : density;
    grid.offset[axis] = reversed_[axis + 1] ? stored - (density + 1) / 2 : (density - 1) / 2;
  }
  return grid;
}

ValueRules SourceArray::rules() const {
  return {.nodata = nodata_, .remap = remap_ ? std::span(*remap_) : std::span<const Relabel>(), .rounds = is_label_};
}

ValueRules SourceArray::field_rules(DType dtype, long double fill) const {
  ValueRules own = rules();
  own.missing = fill;
  own.rounds = is_label_ && (kind_of(dtype) != 'f' || !own.remap.empty());
  const bool is_scaled = volume_->info().encoding.scale.has_value();
  if (is_label_) {
    // Its conversion is checked anyway, but not its slope.
    if (is_scaled && !own.rounds) own.must_fit = DType::kFloat32;
  } else if (!is_stated_image_ && (is_scaled || kind_of(dtype) == 'f')) {
    own.must_fit = dtype == DType::kFloat64 && !is_scaled ? DType::kFloat64 : DType::kFloat32;
  }
  if (!is_label_ || !nodata_is_tag_) return own;
  const bool is_whole = can_hold(DType::kInt64, *nodata_) || can_hold(DType::kUInt64, *nodata_);
  const bool is_remapped = is_whole && std::ranges::count(own.remap, static_cast<Label>(*nodata_), &Relabel::from) > 0;
  // Where the dtype is too narrow for it, a stated fill takes its place, and else it is an error like any such label.
  if (is_remapped || can_hold(dtype, *nodata_) || (is_whole && fill == 0)) own.nodata.reset();
  return own;
}

ValueRules SourceArray::computed_rules(DType dtype) const {
  ValueRules own = field_rules(DType::kFloat32, kOutside);
  // No intensity outgrows a double, so such integers are ids, and served as integers they would pass for real ones.
  if (is_stated_image_ && kind_of(dtype) != 'f') own.must_fit = DType::kFloat64;
  return own;
}

Digest SourceArray::version() const {
  Digest digest = volume_->version();
  digest.add(std::as_bytes(std::span(volume_axis_))).add(std::as_bytes(std::span(reversed_))).add(shape_text(shape_));
  digest.add(channels_skipped_).add(extent_.size[0]).add(std::as_bytes(rules().remap));
  digest.add(shape_text(extent_.start)).add(shape_text(extent_.size)).add(shape_text(stored_));
  if (map_) digest.add(std::as_bytes(std::span(&*map_, 1)));
  if (covered_) digest.add(shape_text(covered_->start)).add(shape_text(covered_->size));
  if (cut_off_ != decltype(cut_off_){}) digest.add(std::as_bytes(std::span(cut_off_)));
  if (is_label_ && kind_of(volume_->info().encoding.value_dtype()) == 'f') digest.add("rounded");
  return nodata_ ? digest.add(fmt::format("{:a}", *nodata_)) : digest;
}

std::vector<double> SourceArray::own_spacing() const {
  if (!stated_spacing_.empty()) return stated_spacing_;
  const std::vector<double>& all = volume_->info().spacing;
  std::vector<double> spacing;
  if (all.empty()) return spacing;
  for (const int64_t axis : spatial_axes_) spacing.push_back(axis < 0 ? 0 : all[axis]);
  return spacing;
}

int64_t SourceArray::chunk_depth() const {
  const Coords& chunk = volume_->info().chunk;
  if (chunk.rank() == 0 || volume_axis_[1] < 0 || extent_.empty()) return 1;
  const double stretch = std::clamp(std::ceil(1 / to_stored().matrix[0][0] - 1e-9), 1.0, 0x1p20);
  return std::min(chunk[volume_axis_[1]], extent_.size[1]) * static_cast<int64_t>(stretch);
}

Box SourceArray::in_volume(const Box& box) const {
  Box result = Box::whole(volume_->info().shape);
  for (int axis = 0; axis < box.rank(); ++axis) {
    if (volume_axis_[axis] < 0) continue;
    result.start[volume_axis_[axis]] =
        cut_off_[axis] + (reversed_[axis] ? extent_.end(axis) - box.end(axis) : box.start[axis] - extent_.start[axis]);
    result.size[volume_axis_[axis]] = box.size[axis];
  }
  if (volume_axis_[0] >= 0) result.start[volume_axis_[0]] += channels_skipped_;
  return result;
}

void SourceArray::read(const Box& box, Reader& reader, PieceSink sink) const {
  const Box own = intersect(box, extent_);
  if (own.empty()) return;
  volume_->read(in_volume(own), reader, [&](const View& piece) {
    View seen{piece.data, own, Coords::filled(own.rank(), 0), piece.is_warm};
    for (int axis = 0; axis < own.rank(); ++axis) {
      if (volume_axis_[axis] < 0) continue;
      seen.box.start[axis] = piece.box.start[volume_axis_[axis]] - cut_off_[axis];
      seen.box.size[axis] = piece.box.size[volume_axis_[axis]];
      seen.strides[axis] = piece.strides[volume_axis_[axis]];
      seen.box.start[axis] =
          reversed_[axis] ? extent_.end(axis) - seen.box.end(axis) : extent_.start[axis] + seen.box.start[axis];
      if (!reversed_[axis]) continue;
      seen.data += (seen.box.size[axis] - 1) * seen.strides[axis];
      seen.strides[axis] *= -1;
    }
    if (volume_axis_[0] >= 0) seen.box.start[0] -= channels_skipped_;
    sink(seen);
  });
}

void SourceArray::read_ahead(const Box& box) const { list_reads(box, std::mem_fn(&Volume::read_ahead)); }

void SourceArray::list_reads(const Box& box, ReadVisitor visit) const {
  const Box own = intersect(box, extent_);
  if (!own.empty()) visit(*volume_, in_volume(own));
}

Box SourceArray::stored_box(const Box& box) const {
  Box voxels = spatial_part(box);
  if (covered_) {
    voxels = clamped(box_under(*map_, intersect(voxels, *covered_)), stored_);
  } else if (map_) {
    voxels = box_under(*map_, voxels);
  } else if (shape_ != stored_) {
    voxels = stored_under(voxels, shape_, stored_);
  }
  return intersect({prepend(box.start[0], voxels.start), prepend(box.size[0], voxels.size)}, extent_);
}

void SourceArray::read_nearest(const Box& box, Reader& reader, PieceSink sink) const {
  if (!map_ && shape_ == stored_) return read(box, reader, sink);
  const Box served = covered_.value_or(Box::whole(shape_));
  const Box wanted = intersect(box, {prepend(extent_.start[0], served.start), prepend(extent_.size[0], served.size)});
  if (wanted.empty()) return;
  const int64_t element_size = size_of(volume_->info().encoding.dtype);
  if (map_ && !map_->is_diagonal()) {
    // The box around a wide, thin slab would be most of the array.
    constexpr int64_t kTile = 96;
    return for_each_tile(wanted, Coords::filled(wanted.rank(), kTile), [&](const Box& tile) {
      read(stored_box(tile), reader,
           [&](const View& piece) { pick_obliquely(piece, element_size, tile, *map_, sink); });
    });
  }
  const auto nearest = [&](int axis, int64_t place) {
    if (!map_) return nearest_stored(place, shape_[axis], stored_[axis]);
    const int64_t voxel = nearest_voxel(map_->offset[axis] + map_->matrix[axis][axis] * static_cast<double>(place));
    return covered_ ? std::clamp<int64_t>(voxel, 0, stored_[axis] - 1) : voxel;
  };
  read(stored_box(wanted), reader,
       [&](const View& piece) { pick_along_axes(piece, element_size, wanted, nearest, sink); });
}

}  // namespace patchfeed
