#pragma once

#include "base/budget.h"
#include "catalog/pass_progress.h"
#include "catalog/source.h"

// Going through an array's values in bounded memory, for indexes and statistics.
namespace patchfeed {

enum class Voxels {
  kStored,
  kStream,  // each the nearest stored one
};

// Fills the dense `out` with one channel's values in `box`, as `map` gives them, and zeros where it has none. False as
// for ValueMap::copy.
bool read_values(const SourceArray& array, int64_t channel, const Box& box, Voxels voxels, const ValueMap& map,
                 int64_t element_size, std::byte* out, Reader& reader);
// The same, with 1 for what is not zero, and 0 for the rest and for nodata.
void read_flags(const SourceArray& mask, const Box& box, Voxels voxels, std::byte* out, Reader& reader);

// Cuts `box` into slabs that keep C order, and visits each with a buffer of `bytes_per_voxel` for each of its voxels.
// Uses Volume::kPrepareBytes, and more from `budget` where that spares decoding the array's chunks twice.
void scan_slabs(const SourceArray& array, const Box& box, int64_t bytes_per_voxel, Budget& budget, Advance advance,
                FunctionRef<void(const Box&, std::byte*)> visit);
// The same, for a caller that shows no progress within the box.
inline void for_each_slab(const SourceArray& array, const Box& box, int64_t bytes_per_voxel, Budget& budget,
                          Heartbeat heartbeat, FunctionRef<void(const Box&, std::byte*)> visit) {
  const auto advance = [&](double) { heartbeat(); };
  scan_slabs(array, box, bytes_per_voxel, budget, advance, visit);
}

// Visits the few boxes that make up the voxels of `box` from rank `first` up to `end`, in order.
void for_each_box_of_ranks(const Box& box, int64_t first, int64_t end, FunctionRef<void(const Box&)> visit);

}  // namespace patchfeed
