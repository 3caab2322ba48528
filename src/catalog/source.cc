#include "catalog/source.h"

#include <bit>
#include <cstring>
#include <functional>
#include <numeric>

#include "base/error.h"
#include "base/search.h"
#include "kernels/warp.h"

namespace patchfeed {
namespace {

struct AxisRoles {
  int channel = -1;
  std::vector<int> spatial;
};

AxisRoles roles_of(const Volume& volume, const SourceSpec& source, const CatalogSpec& catalog) {
  const Coords& shape = volume.info().shape;
  AxisRoles roles{volume.info().channel_axis.value_or(-1), std::vector<int>(shape.rank())};
  std::iota(roles.spatial.begin(), roles.spatial.end(), 0);
  if (!source.axes.empty()) {
    if (std::ssize(source.axes) != shape.rank()) {
      fail(ErrorCode::kData, "{}: shape {} has {} axes, but sources.{}.axes names {}; give one letter for each",
           volume.name(), shape_text(shape), shape.rank(), source.name, source.axes.size());
    }
    const size_t letter = source.axes.find('c');
    roles.channel = letter == std::string::npos ? -1 : static_cast<int>(letter);
  }
  if (source.is_companion || catalog.every_axis_is_spatial) {
    if (source.axes.empty()) roles.channel = -1;
    std::erase(roles.spatial, roles.channel);
    if (roles.spatial.empty() || roles.spatial.size() > kMaxSpatialRank) {
      fail(ErrorCode::kData, "{}: shape {} must have 1 to 4 axes besides a channel; reshape it, or set sources.{}.axes",
           volume.name(), shape_text(shape), source.name);
    }
    return roles;
  }
  const auto spatial_rank = static_cast<size_t>(catalog.spatial_rank);
  std::erase(roles.spatial, roles.channel);
  // Formats with a fixed set of axes, such as NIfTI's and OME's, give the unused ones length 1.
  while (roles.spatial.size() > spatial_rank + (roles.channel < 0 ? 1 : 0)) {
    const auto surplus_end = roles.spatial.end() - static_cast<ptrdiff_t>(spatial_rank);
    const auto unused = std::find_if(roles.spatial.begin(), surplus_end, [&](int axis) { return shape[axis] == 1; });
    if (unused == surplus_end) break;
    roles.spatial.erase(unused);
  }
  if (roles.channel < 0 && roles.spatial.size() == spatial_rank + 1) {
    roles.channel = roles.spatial.front();
    roles.spatial.erase(roles.spatial.begin());
  }
  if (roles.spatial.size() != spatial_rank) {
    fail(ErrorCode::kData,
         "{}: shape {} does not have the {} spatial axes of the fields' size, and at most a channel axis besides; "
         "change size, or set sources.{}.axes",
         volume.name(), shape_text(shape), spatial_rank, source.name);
  }
  return roles;
}

template <size_t kSize>
void gather_row(const std::byte* row, std::span<const int64_t> offsets, std::byte* out) {
  for (size_t i = 0; i < offsets.size(); ++i) std::memcpy(out + i * kSize, row + offsets[i], kSize);
}

}  // namespace

SourceArray::SourceArray(std::shared_ptr<Volume> volume, const SourceSpec& source, const CatalogSpec& catalog,
                         int64_t first_channel)
    : volume_(std::move(volume)) {
  const Coords& shape = volume_->info().shape;
  if (Box::whole(shape).empty()) {
    fail(ErrorCode::kData, "{}: shape {} has no voxels; replace or remove it", volume_->name(), shape_text(shape));
  }
  const AxisRoles roles = roles_of(*volume_, source, catalog);
  volume_axis_[0] = roles.channel;
  extent_ = {{first_channel}, {roles.channel < 0 ? 1 : shape[roles.channel]}};
  for (const int axis : roles.spatial) {
    volume_axis_[extent_.rank()] = axis;
    spatial_axes_.push_back(axis);
    extent_.start.push_back(0);
    extent_.size.push_back(shape[axis]);
  }
  shape_ = stored_shape();
  stated_spacing_ = source.spacing;
  nodata_ = source.nodata || !source.heeds_file_nodata ? source.nodata : volume_->info().nodata;
  nodata_is_tag_ = nodata_ && !source.nodata;
  is_label_ = source.is_label;
  is_stated_image_ = source.states_kind && !source.is_label;
  if (!source.remap.empty()) remap_ = std::make_shared<const std::vector<Relabel>>(source.remap);
}

void SourceArray::see_from(const Viewpoint& viewpoint) {
  shape_ = viewpoint.shape;
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    volume_axis_[axis + 1] = static_cast<int>(spatial_axes_[viewpoint.source_axis[axis]]);
    reversed_[axis + 1] = viewpoint.reversed[axis];
    extent_.size[axis + 1] = volume_->info().shape[volume_axis_[axis + 1]];
  }
}

SourceArray SourceArray::channels(int64_t first, int64_t count, int64_t renumbered) const {
  SourceArray part = *this;
  part.channels_skipped_ += first - extent_.start[0];
  part.extent_.start[0] = renumbered;
  part.extent_.size[0] = count;
  return part;
}

Coords SourceArray::stored_shape() const { return Coords(std::span(extent_.size.begin() + 1, extent_.size.end())); }

GridMap SourceArray::grid() const {
  GridMap grid{shape_};
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    const auto own = static_cast<int>(std::ranges::find(spatial_axes_, volume_axis_[axis + 1]) - spatial_axes_.begin());
    const auto stored = static_cast<double>(extent_.size[axis + 1]);
    const double density = stored / static_cast<double>(shape_[axis]);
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
  if (is_label_ && kind_of(volume_->info().encoding.value_dtype()) == 'f') digest.add("rounded");
  return nodata_ ? digest.add(fmt::format("{:a}", *nodata_)) : digest;
}

std::vector<double> SourceArray::own_spacing() const {
  if (!stated_spacing_.empty()) return stated_spacing_;
  const std::vector<double>& all = volume_->info().spacing;
  std::vector<double> spacing;
  for (int axis = 0; axis < std::ssize(all); ++axis) {
    if (std::count(&volume_axis_[1], &volume_axis_[extent_.rank()], axis) > 0) spacing.push_back(all[axis]);
  }
  return spacing;
}

int64_t SourceArray::chunk_depth() const {
  const Coords& chunk = volume_->info().chunk;
  if (chunk.rank() == 0) return 1;
  return std::min(chunk[volume_axis_[1]], extent_.size[1]) * ceil_div(shape_[0], extent_.size[1]);
}

Box SourceArray::in_volume(const Box& box) const {
  Box result = Box::whole(volume_->info().shape);
  for (int axis = 0; axis < box.rank(); ++axis) {
    if (volume_axis_[axis] < 0) continue;
    result.start[volume_axis_[axis]] = reversed_[axis] ? extent_.size[axis] - box.end(axis) : box.start[axis];
    result.size[volume_axis_[axis]] = box.size[axis];
  }
  if (volume_axis_[0] >= 0) result.start[volume_axis_[0]] += channels_skipped_ - extent_.start[0];
  return result;
}

void SourceArray::read(const Box& box, Reader& reader, PieceSink sink) const {
  const Box own = intersect(box, extent_);
  if (own.empty()) return;
  volume_->read(in_volume(own), reader, [&](const View& piece) {
    View seen{piece.data, own, Coords::filled(own.rank(), 0)};
    for (int axis = 0; axis < own.rank(); ++axis) {
      if (volume_axis_[axis] < 0) continue;
      seen.box.start[axis] = piece.box.start[volume_axis_[axis]];
      seen.box.size[axis] = piece.box.size[volume_axis_[axis]];
      seen.strides[axis] = piece.strides[volume_axis_[axis]];
      if (!reversed_[axis]) continue;
      seen.box.start[axis] = extent_.size[axis] - seen.box.end(axis);
      seen.data += (seen.box.size[axis] - 1) * seen.strides[axis];
      seen.strides[axis] *= -1;
    }
    if (volume_axis_[0] >= 0) seen.box.start[0] += extent_.start[0] - channels_skipped_;
    sink(seen);
  });
}

void SourceArray::read_ahead(const Box& box) const { list_reads(box, std::mem_fn(&Volume::read_ahead)); }

void SourceArray::list_reads(const Box& box, ReadVisitor visit) const {
  const Box own = intersect(box, extent_);
  if (!own.empty()) visit(*volume_, in_volume(own));
}

Box SourceArray::stored_box(const Box& box) const {
  return stored_under(box, prepend(extent_.size[0], shape_), extent_.size);
}

void SourceArray::read_nearest(const Box& box, Reader& reader, PieceSink sink) const {
  if (shape_ == stored_shape()) return read(box, reader, sink);
  const Box wanted = intersect(box, {extent_.start, prepend(extent_.size[0], shape_)});
  if (!wanted.empty()) read(stored_box(wanted), reader, [&](const View& piece) { pick_nearest(piece, wanted, sink); });
}

// Hands on those of the `wanted` voxels whose nearest stored one is in `piece`.
void SourceArray::pick_nearest(const View& piece, const Box& wanted, PieceSink sink) const {
  constexpr int64_t kBlock = 1024;
  const int last = piece.box.rank() - 1;
  const auto nearest = [&](int axis, int64_t place) {
    return axis == 0 ? place : nearest_stored(place, shape_[axis - 1], extent_.size[axis]);
  };
  Box served = wanted;
  for (int axis = 0; axis <= last; ++axis) {
    const auto first_at = [&](int64_t stored) {
      return first_where(wanted.size[axis], [&](int64_t i) { return nearest(axis, wanted.start[axis] + i) >= stored; });
    };
    served.start[axis] += first_at(piece.box.start[axis]);
    served.size[axis] = wanted.start[axis] + first_at(piece.box.end(axis)) - served.start[axis];
  }
  constexpr std::array kBySize{gather_row<1>, gather_row<2>, gather_row<4>, gather_row<8>};
  const int64_t element_size = size_of(volume_->info().encoding.dtype);
  const auto gather = kBySize.at(std::countr_zero(static_cast<uint64_t>(element_size)));
  std::array<int64_t, kBlock> offsets;
  alignas(8) std::array<std::byte, kBlock * 8> buffer;
  Coords column_shape = served.size;
  column_shape[last] = kBlock;
  for_each_tile(served, column_shape, [&](const Box& column) {
    const int64_t length = column.size[last];
    for (int64_t i = 0; i < length; ++i) {
      offsets[i] = (nearest(last, column.start[last] + i) - piece.box.start[last]) * piece.strides[last];
    }
    for_each_tile(column, slab_shape(column.size, kBlock), [&](const Box& block) {
      const MutableView picked{buffer.data(), block, c_strides(block.size, element_size)};
      for_each_tile(block, slab_shape(block.size, length), [&](const Box& row) {
        Coords stored = piece.box.start;
        for (int axis = 0; axis < last; ++axis) stored[axis] = nearest(axis, row.start[axis]);
        gather(piece.at(stored), {offsets.data(), static_cast<size_t>(length)}, picked.at(row.start));
      });
      sink({picked.data, picked.box, picked.strides});
    });
  });
}

}  // namespace patchfeed
