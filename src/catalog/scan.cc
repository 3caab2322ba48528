#include "catalog/scan.h"
#include <cstring>

namespace patchfeed {

bool read_values(const SourceArray& array, int64_t channel, const Box& box, Voxels voxels, const ValueMap& map,
                 int64_t element_size, std::byte* out, Reader& reader) {
  const MutableView target = in_channel(channel, MutableView{out, box, c_strides(box.size, element_size)});
  // Nothing is read for voxels that the array does not cover.
  const bool is_direct = voxels == Voxels::kStored || (!array.map() && array.spatial_shape() == array.stored_shape());
  if (is_direct ? !array.extent().contains(target.box) : array.is_partial())
    std::memset(out, 0, box.size.product() * element_size);
  bool exact = true;
  const auto copy = [&](const View& piece) { exact &= map.copy(piece, target.slice(piece.box)); };
  if (voxels == Voxels::kStored) {
    array.read(target.box, reader, copy);
  } else {
    array.read_nearest(target.box, reader, copy);
  }
  return exact;
}

void read_flags(const SourceArray& mask, const Box& box, Voxels voxels, std::byte* out, Reader& reader) {
  read_values(mask, 0, box, voxels, {mask.volume().info().encoding, DType::kBool, false, mask.rules()}, 1, out, reader);
}

void scan_slabs(const SourceArray& array, const Box& box, int64_t bytes_per_voxel, Budget& budget, Advance advance,
                FunctionRef<void(const Box&, std::byte*)> visit) {
  if (box.empty()) return;
  // A read would unpack it too, but with no heartbeat.
  if (array.volume().info().access == Access::kUnpacked) (void)array.volume().warm(1, [&] { advance(0); });
  int64_t slab_bytes = Volume::kPrepareBytes / 2;
  std::optional<Budget::Share> extra;
  if (array.volume().info().chunk.rank() > 0) {
    const int64_t layer = box.size.product() / box.size[0] * std::min(array.chunk_depth(), box.size[0]);
    extra = budget.try_reserve(std::min(layer, budget.unreserved() / 4 / bytes_per_voxel) * bytes_per_voxel);
    if (extra) slab_bytes = std::max(slab_bytes, extra->bytes());
  }
  const Coords slab = slab_shape(box.size, slab_bytes / bytes_per_voxel);
  const Mapping buffer = Mapping::anonymous(slab.product() * bytes_per_voxel);
  for_each_tile(box, slab, [&](const Box& part) {
    visit(part, buffer.data());
    advance(static_cast<double>(part.size.product()) / static_cast<double>(box.size.product()));
  });
}

void for_each_box_of_ranks(const Box& box, int64_t first, int64_t end, FunctionRef<void(const Box&)> visit) {
  while (first < end) {
    Box part{unravel(first, box.size), Coords::filled(box.rank(), 1)};
    for (int axis = box.rank() - 1; axis >= 0; --axis) {
      part.size[axis] = std::min(box.size[axis] - part.start[axis], (end - first) / part.size.product());
      if (part.size[axis] != box.size[axis]) break;
    }
    for (int axis = 0; axis < box.rank(); ++axis) part.start[axis] += box.start[axis];
    visit(part);
    first += part.size.product();
  }
}

}  // namespace patchfeed
