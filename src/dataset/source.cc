#include "dataset/source.h"

#include <numeric>

#include "core/error.h"

namespace patchfeed {
namespace {

struct AxisRoles {
  int channel = -1;
  std::vector<int> spatial;
};

AxisRoles roles_of(const Volume& volume, const SourceSpec& source, size_t spatial_rank) {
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

}  // namespace

SourceArray::SourceArray(std::shared_ptr<Volume> volume, const SourceSpec& source, const CatalogSpec& catalog,
                         int64_t first_channel)
    : volume_(std::move(volume)) {
  const Coords& shape = volume_->info().shape;
  if (Box::whole(shape).empty()) {
    fail(ErrorCode::kData, "{}: shape {} has no voxels; replace or remove it", volume_->name(), shape_text(shape));
  }
  const AxisRoles roles = roles_of(*volume_, source, catalog.spatial_rank);
  volume_axis_[0] = roles.channel;
  extent_ = {{first_channel}, {roles.channel < 0 ? 1 : shape[roles.channel]}};
  for (int axis = 0; axis < catalog.spatial_rank; ++axis) {
    volume_axis_[axis + 1] = roles.spatial[catalog.transpose.empty() ? axis : catalog.transpose[axis]];
    extent_.start.push_back(0);
    extent_.size.push_back(shape[volume_axis_[axis + 1]]);
  }
}

Coords SourceArray::spatial_shape() const { return Coords(std::span(extent_.size.begin() + 1, extent_.size.end())); }

GridMap SourceArray::grid() const {
  const std::span spatial(volume_axis_.begin() + 1, extent_.rank() - 1);
  GridMap grid{spatial_shape()};
  for (size_t axis = 0; axis < spatial.size(); ++axis) {
    const auto own = static_cast<int>(std::ranges::count_if(spatial, [&](int other) { return other < spatial[axis]; }));
    grid.source_axis[axis] = own;
    grid.source_shape[own] = volume_->info().shape[spatial[axis]];
    grid.scale[axis] = 1;
  }
  return grid;
}

Digest SourceArray::version() const { return Digest(volume_->version()).add(std::as_bytes(std::span(volume_axis_))); }

std::vector<double> SourceArray::own_spacing() const {
  const std::vector<double>& all = volume_->info().spacing;
  std::vector<double> spacing;
  for (int axis = 0; axis < std::ssize(all); ++axis) {
    if (std::count(&volume_axis_[1], &volume_axis_[extent_.rank()], axis) > 0) spacing.push_back(all[axis]);
  }
  return spacing;
}

int64_t SourceArray::chunk_depth() const {
  const Coords& chunk = volume_->info().chunk;
  return chunk.rank() == 0 ? 1 : chunk[volume_axis_[1]];
}

Box SourceArray::in_volume(const Box& box) const {
  Box result = Box::whole(volume_->info().shape);
  for (int axis = 0; axis < box.rank(); ++axis) {
    if (volume_axis_[axis] < 0) continue;
    result.start[volume_axis_[axis]] = box.start[axis] - extent_.start[axis];
    result.size[volume_axis_[axis]] = box.size[axis];
  }
  return result;
}

void SourceArray::read(const Box& box, Reader& reader, PieceSink sink) const {
  const Box own = intersect(box, extent_);
  if (own.empty()) return;
  volume_->read(in_volume(own), reader, [&](const View& piece) {
    View seen{piece.data, own, Coords::filled(own.rank(), 0)};
    for (int axis = 0; axis < own.rank(); ++axis) {
      if (volume_axis_[axis] < 0) continue;
      seen.box.start[axis] = piece.box.start[volume_axis_[axis]] + extent_.start[axis];
      seen.box.size[axis] = piece.box.size[volume_axis_[axis]];
      seen.strides[axis] = piece.strides[volume_axis_[axis]];
    }
    sink(seen);
  });
}

void SourceArray::read_ahead(const Box& box) const {
  const Box own = intersect(box, extent_);
  if (!own.empty()) volume_->read_ahead(in_volume(own));
}

}  // namespace patchfeed
