#pragma once

#include "base/voxel_map.h"
#include "formats/volume.h"

// Handing on, for each of some voxels of the stream, the stored one that is nearest. Boxes have the channel axis first.
namespace patchfeed {

// The stored voxel for the stream's `place` on a spatial axis. It never falls as `place` grows.
using NearestOnAxis = FunctionRef<int64_t(int axis, int64_t place)>;

// Both serve those of the `wanted` voxels whose nearest stored one is in `piece`.
void pick_along_axes(const View& piece, int64_t element_size, const Box& wanted, NearestOnAxis nearest, PieceSink sink);
void pick_obliquely(const View& piece, int64_t element_size, const Box& wanted, const VoxelMap& map, PieceSink sink);

}  // namespace patchfeed
