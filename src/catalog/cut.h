#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/box.h"
#include "base/grid.h"
#include "base/voxel_map.h"

// The keys `anchor` and `crop`, under which the stream's voxels no longer span the reference's extent.
namespace patchfeed {

enum class Anchor { kExtent, kFirst, kFirstStored };

struct CutSpec {
  Anchor anchor = Anchor::kExtent;
  // Where each box's columns lie among SelectionSpec::columns: the low index on each axis, and then the high ones.
  std::vector<int64_t> stored;
  std::vector<int64_t> resampled;
  std::vector<int64_t> padded;

  [[nodiscard]] bool crops() const { return !stored.empty() || !resampled.empty() || !padded.empty(); }
};

// One subject's. All is on the stream's axes and in their directions.
struct Cut {
  Box kept;      // of the reference's voxels
  VoxelMap map;  // from the stream's voxels to the reference's; a positive diagonal
  Box covered;   // the stream's voxels that hold data; where one lies beyond `kept`, it is the nearest voxel of that
};

// What one axis of the stream is before the cut.
struct UncutAxis {
  int64_t length = 0;  // in the reference's voxels
  double voxel = 0;    // their length
  double wanted = 0;   // that of the stream's, or 0 to keep them
  bool is_reversed = false;
};

// Returns the cut, and the stream's shape under it. `numbers` are the subject's, and `name` is its reference's.
// Throws kData if a box is empty or not of whole numbers.
std::pair<Cut, Coords> cut_for(const CutSpec& spec, std::span<const UncutAxis> axes, std::span<const double> numbers,
                               const std::string& name);
// A subject's grid, from the map that leads to its reference's own indices.
GridMap grid_under(const VoxelMap& onto, const Coords& own_shape);

}  // namespace patchfeed
