#pragma once

#include <optional>
#include <utility>

#include "base/box.h"
#include "base/voxel_map.h"

// Arithmetic on maps between grids.
namespace patchfeed {

// The least and the most on each axis.
struct Span {
  VoxelMap::Vector low{};
  VoxelMap::Vector high{};
};

// Of the map's values over the middles of the voxels of `box`, or over `margin` more on each side.
Span span_of(const VoxelMap& map, const Box& box, double margin = 0);
// The voxels that overlap the image of those of `box`, or a few more.
Box box_under(const VoxelMap& map, const Box& box);
// Nothing if the map has no inverse or is not finite.
std::optional<VoxelMap> inverse_of(const VoxelMap& map);
// The farthest that the two put any voxel of `shape` from each other, on any axis.
double distance_between(const VoxelMap& a, const VoxelMap& b, const Coords& shape);
// Makes whole those numbers that are so but for the rounding of headers, which moves no voxel of `shape` notably.
VoxelMap snapped(VoxelMap map, const Coords& shape);

// The voxel whose middle is nearest. A tie goes up, even where rounding has put it just below.
int64_t nearest_voxel(double position);
// Where the map puts index 0 of a row along the last axis. A voxel's position that starts from there is the same sum
// whichever box it is asked for in.
VoxelMap::Vector row_origin(const VoxelMap& map, const Box& row);
// The voxels [from, to) of such a row, counted from its start, whose nearest one lies in `extent`.
std::pair<int64_t, int64_t> run_within(const VoxelMap& map, const Box& row, const Box& extent);
// The voxels of `box` whose nearest one lies in `extent`, under a map that is a positive diagonal.
Box box_along_axes(const VoxelMap& map, const Box& box, const Box& extent);
// The same under a map that is near one. Where those voxels are no box, it is one within them.
Box box_within(const VoxelMap& map, const Box& box, const Box& extent);

}  // namespace patchfeed
