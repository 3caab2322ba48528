#pragma once

#include <string>
#include <vector>

#include "formats/volume.h"

// What the readers share to fill in an array's axes, affine and levels.
namespace patchfeed {

// Takes one for each axis, or changes nothing. The first channel among them becomes the channel axis, unless there is
// one.
void set_axes(ArrayInfo& info, std::vector<NamedAxis> axes);
void set_axes(ArrayInfo& info, const std::vector<std::string>& names);
// For formats whose fastest axes are x, y and z. It keeps the channel axis and any time axis, and leaves further ones
// unknown.
void name_image_axes(ArrayInfo& info);

// An axis that runs along one of the world's.
struct AxisPlace {
  double step = 0;    // it may be negative; 0 if unknown
  double origin = 0;  // of the first voxel's middle
  int row = -1;       // of the affine; by default its name tells, or else its position
  double unit = 0;
};
// From one for each axis. They set the unit to that of the fastest spatial axis, and convert the others.
void set_spacing(ArrayInfo& info, const std::vector<AxisPlace>& places);
// Sets the spacing too. It sets no affine unless two spatial axes have a step.
void set_place(ArrayInfo& info, const std::vector<AxisPlace>& places);

// Whether it is finite and can be inverted.
bool is_usable(const Affine& affine);
// For an array of two spatial axes: makes the third column their normal, on the side that it was.
Affine flattened(Affine affine);
// What nibabel's users (RAS) and ITK (LPS) write for an array whose place they were not given.
bool looks_like_placeholder(const Affine& affine);

// Adds a level whose `scale` and `offset` are as Level has them, in its order. An empty `scale` stands for the ratio of
// the shapes, and an empty `offset` for a level that shares the array's first corner. It leaves out a level that is no
// coarser, or does not cover the array.
void add_level(ArrayInfo& info, Level level);

}  // namespace patchfeed
