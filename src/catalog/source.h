#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/grid.h"
#include "base/voxel_map.h"
#include "catalog/source_spec.h"
#include "formats/volume.h"

namespace patchfeed {

// How a subject's arrays are seen. For each of the stream's spatial axes:
struct Viewpoint {
  std::array<int, kMaxRank> source_axis{};  // the array's spatial axis that it is
  std::array<bool, kMaxRank> reversed{};
  Coords shape;            // after resampling
  std::optional<Cut> cut;  // unless the stream's voxels span the reference's extent
};

// The stream's voxels, as indices on the axes of a reference array that has this spatial shape in its own order.
VoxelMap onto_reference(const Viewpoint& viewpoint, const Coords& own_shape);

// Learns of a read that is to come.
using ReadVisitor = FunctionRef<void(const Volume&, const Box&)>;

// A volume as its subject sees it: the channel axis first, then the spatial axes, each along the stream's axis and in
// the direction that it most nearly follows. It lies on the stream's grid in one of three ways:
// - On the reference's grid. Its stored voxels span the same extent as the stream's.
// - Whole voxels off it. Stored voxels are the stream's, and extent() says which of them it has.
// - Anywhere else, as map() says.
class SourceArray {
 public:
  // Its channels are numbered from `first_channel`. With `repeats`, it has a first spatial axis of that length which
  // its volume lacks. Throws kData if the array's axes do not suit the spec.
  SourceArray(std::shared_ptr<Volume> volume, const SourceSpec& source, const CatalogSpec& catalog,
              int64_t first_channel, int64_t repeats = 0);

  // Until this is called, it is seen as it is stored. `from_reference` gives its own indices from those of the
  // reference, whose spatial shape in its own order is `reference_shape`.
  void see_from(const Viewpoint& viewpoint, const Coords& reference_shape, const VoxelMap& from_reference);
  // Adds the opened volume of the next of ArrayInfo::levels. It comes before see_from().
  void add_level(std::shared_ptr<Volume> volume);
  // The same array, as a stream whose voxels are the stored ones of `other` would see it. Both are of one subject.
  [[nodiscard]] SourceArray on_grid_of(const SourceArray& other) const;
  // `count` of its channels from `first`, numbered anew from `renumbered`.
  [[nodiscard]] SourceArray channels(int64_t first, int64_t count, int64_t renumbered) const;

  [[nodiscard]] Volume& volume() const { return *volume_; }
  // The volume's axes that are spatial, in its own order; -1 for one along which it repeats.
  [[nodiscard]] const Coords& spatial_axes() const { return spatial_axes_; }
  // Their lengths.
  [[nodiscard]] Coords own_shape() const;
  // Its channels and stored voxels among the source's: what read() serves. All else is outside.
  [[nodiscard]] const Box& extent() const { return extent_; }
  // With no map(), the stored voxels that span spatial_shape(). With one, the size of its extent.
  [[nodiscard]] const Coords& stored_shape() const { return stored_; }
  // From the stream's voxels to the stored ones. What is zero or whole but for rounding is exactly so.
  [[nodiscard]] const std::optional<VoxelMap>& map() const { return map_; }
  // Under a Cut, the stream's voxels that it serves, though the last may lie beyond its extent.
  [[nodiscard]] const std::optional<Box>& covered() const { return covered_; }
  // The same in all three cases.
  [[nodiscard]] VoxelMap to_stored() const;
  // Whether some of the stream's voxels lie beyond its extent.
  [[nodiscard]] bool is_partial() const;
  // Its pyramid's coarser copies, finest first, where a field may shrink it. Each has a map(), and the same channels
  // and rules. Their extents may fall short of its own by a part of their voxel.
  [[nodiscard]] std::span<const SourceArray> levels() const { return levels_; }
  // In the stream's voxels, which differ from the stored ones under `spacing`.
  [[nodiscard]] const Coords& spatial_shape() const { return shape_; }
  [[nodiscard]] GridMap grid() const;
  // What the values that it reads have yet to go through, for samplers, masks and statistics. Valid while it lives.
  [[nodiscard]] ValueRules rules() const;
  // The same for a field of this dtype and fill, in which a label keeps the value that its file tags as nodata.
  [[nodiscard]] ValueRules field_rules(DType dtype, long double fill) const;
  // The same for reading an image as float32, to compute a field of this dtype.
  [[nodiscard]] ValueRules computed_rules(DType dtype) const;
  // The volume's version, and all about how it is seen.
  [[nodiscard]] Digest version() const;
  // On the spatial axes, in the array's own order; empty if neither the spec nor the file gives one.
  [[nodiscard]] std::vector<double> own_spacing() const;
  // The length of its chunks on the first spatial axis, in stored voxels or the stream's, whichever is more.
  [[nodiscard]] int64_t chunk_depth() const;

  // As Volume's, for whatever part of `box` lies in the extent. `box` is in stored voxels.
  void read(const Box& box, Reader& reader, PieceSink sink) const;
  void read_ahead(const Box& box) const;
  void list_reads(const Box& box, ReadVisitor visit) const;
  // The same for a box of the stream's voxels, each of which is the nearest stored one. It skips those that are
  // outside.
  void read_nearest(const Box& box, Reader& reader, PieceSink sink) const;
  // The box around the stored voxels that overlap such a box. It may be empty.
  [[nodiscard]] Box stored_box(const Box& box) const;

 private:
  [[nodiscard]] Box in_volume(const Box& box) const;
  // `map` leads from the voxels of `shape` to its own indices. Returns it as it leads to the axes as they are then
  // seen.
  VoxelMap face(const VoxelMap& map, const Coords& shape);
  void adopt_mark();
  // `seen` leads from the reference's voxels to its own, and is a whole shift if `is_shifted`.
  void see_cut(const Cut& cut, const VoxelMap& seen, bool is_shifted);
  void place_levels(const VoxelMap& to_own);

  std::shared_ptr<Volume> volume_;
  int64_t repeats_;
  Coords spatial_axes_;
  Box extent_;
  Coords shape_;
  Coords stored_;
  std::optional<VoxelMap> map_;
  std::optional<Box> covered_;
  std::array<int64_t, kMaxRank> cut_off_{};  // for each of our axes, the volume's voxels before those of the extent
  std::vector<SourceArray> levels_;
  std::array<int, kMaxRank> volume_axis_{};  // for each of our axes; -1 for one that the volume lacks
  std::array<bool, kMaxRank> reversed_{};
  int64_t channels_skipped_ = 0;
  std::vector<double> stated_spacing_;
  std::optional<long double> nodata_;
  bool nodata_is_tag_ = false;  // of the file, and not the spec's
  bool is_label_ = false;
  bool is_stated_image_ = false;
  std::shared_ptr<const std::vector<Relabel>> remap_;
};

// One subject's arrays under one name of the spec, stacked as channels.
struct Source {
  std::vector<SourceArray> arrays;
  bool is_absent = false;  // it is optional, and its one array is nodata throughout

  [[nodiscard]] int64_t channels() const { return arrays.back().extent().end(0); }
  [[nodiscard]] const SourceArray& holding(int64_t channel) const {
    return *std::ranges::find_if(arrays, [&](const SourceArray& array) { return channel < array.extent().end(0); });
  }
};

// `first`, then `rest`.
inline Coords prepend(int64_t first, const Coords& rest) {
  Coords all{first};
  for (const int64_t value : rest) all.push_back(value);
  return all;
}

// All but the first.
inline Coords without_first(const Coords& all) { return Coords(std::span(all.begin() + 1, all.end())); }

inline Box spatial_part(const Box& box) { return {without_first(box.start), without_first(box.size)}; }

inline Box in_channel(int64_t channel, const Box& voxels) {
  return {prepend(channel, voxels.start), prepend(1, voxels.size)};
}

template <typename Byte>
BasicView<Byte> in_channel(int64_t channel, const BasicView<Byte>& view) {
  return {view.data, in_channel(channel, view.box), prepend(0, view.strides)};
}

}  // namespace patchfeed
