#include "catalog/mask_scan.h"

#include <algorithm>
#include <cstring>

#include "catalog/grid_math.h"
#include "catalog/scan.h"
#include "kernels/converter.h"

namespace patchfeed {
namespace {

// The voxels, channel axis first, that the lattice points in `points` span.
Box voxels_under(const Lattice& lattice, const Box& points) {
  Box voxels{{0}, {1}};
  for (int axis = 0; axis < points.rank(); ++axis) {
    voxels.start.push_back(lattice.first[axis] + points.start[axis] * lattice.stride[axis]);
    voxels.size.push_back((points.size[axis] - 1) * lattice.stride[axis] + 1);
  }
  return voxels;
}

// The lattice points in `piece`, as a view in lattice coordinates.
View points_in(const Lattice& lattice, const View& piece) {
  View points;
  Coords first_voxel{0};
  for (int axis = 0; axis < lattice.first.rank(); ++axis) {
    const int64_t stride = lattice.stride[axis];
    const int64_t first = ceil_div(piece.box.start[axis + 1] - lattice.first[axis], stride);
    points.box.start.push_back(first);
    points.box.size.push_back(ceil_div(piece.box.end(axis + 1) - lattice.first[axis], stride) - first);
    points.strides.push_back(piece.strides[axis + 1] * stride);
    first_voxel.push_back(lattice.first[axis] + first * stride);
  }
  if (!points.box.empty()) points.data = piece.at(first_voxel);
  return points;
}

}  // namespace

void scan_mask(const SourceArray& mask, const Lattice& lattice, Budget& budget, Advance advance, RunSink visit,
               const Box& hole) {
  const ValueMap to_bool(mask.volume().info().encoding, DType::kBool, false, mask.rules());
  int64_t scanned = 0;
  int64_t run_start = -1;
  scan_slabs(mask, Box::whole(lattice.count), 1, budget, advance, [&](const Box& points, std::byte* buffer) {
    const MutableView flags{buffer, points, c_strides(points.size, 1)};
    const int64_t count = points.size.product();
    std::memset(flags.data, 0, count);  // a point may lie outside the volume
    Reader reader(IoMode::kPread);
    mask.read_ahead(mask.stored_box(voxels_under(lattice, points)));
    mask.read_nearest(voxels_under(lattice, points), reader, [&](const View& piece) {
      const View found = points_in(lattice, piece);
      if (!found.box.empty()) (void)to_bool.copy(found, flags.slice(found.box));
    });
    if (hole.rank() > 0 && !intersect(hole, points).empty())
      fill(flags.slice(intersect(hole, points)), DType::kBool, 0);
    for (int64_t at = 0; const void* edge = std::memchr(flags.data + at, run_start < 0 ? 1 : 0, count - at);) {
      at = static_cast<const std::byte*>(edge) - flags.data;
      if (run_start >= 0) visit(run_start, scanned + at - run_start);
      run_start = run_start < 0 ? scanned + at : -1;
    }
    scanned += count;
  });
  if (run_start >= 0) visit(run_start, scanned - run_start);
}

bool is_coarse(const SourceArray& mask) {
  constexpr double kMostDensity = 1.0 / 16;
  // A Cut may end within a stored voxel.
  if (!mask.map() || !mask.map()->is_diagonal() || mask.covered()) return false;
  double density = 1;
  for (int axis = 0; axis < mask.spatial_shape().rank(); ++axis) density *= mask.map()->matrix[axis][axis];
  // A slab must hold whole rows, or the runs would depend on the memory at hand.
  return density <= kMostDensity && mask.stored_shape()[mask.stored_shape().rank() - 1] <= Volume::kPrepareBytes / 2;
}

void scan_coarse_mask(const SourceArray& mask, const Box& voxels, Budget& budget, Advance advance,
                      FunctionRef<void(const Box&)> visit) {
  const VoxelMap map = mask.to_stored();
  const int last = voxels.rank() - 1;
  const Box stored = spatial_part(mask.stored_box(in_channel(0, voxels)));
  scan_slabs(mask, stored, 1, budget, advance, [&](const Box& slab, std::byte* flags) {
    Reader reader(IoMode::kPread);
    mask.read_ahead(in_channel(0, slab));
    read_flags(mask, slab, Voxels::kStored, flags, reader);
    for_each_tile(slab, slab_shape(slab.size, slab.size[last]), [&](const Box& row) {
      std::byte* const end = flags + row.size[last];
      for (std::byte* from = std::find(flags, end, std::byte{1}); from < end;) {
        std::byte* const to = std::find(from, end, std::byte{0});
        Box run = row;
        run.start[last] += from - flags;
        run.size[last] = to - from;
        if (const Box covered = box_along_axes(map, voxels, run); !covered.empty()) visit(covered);
        from = std::find(to, end, std::byte{1});
      }
      flags = end;
    });
  });
}

}  // namespace patchfeed
