#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/geometry.h"
#include "base/grid.h"

namespace patchfeed {

// The reference array, if it marks missing voxels.
struct NodataSource {
  std::string array;      // its name, or empty
  std::string mark;       // its file's file_mark()
  Coords axes;            // those of its axes that an output has
  std::string value;      // as stored; text, since JSON has no NaN
  bool is_shown = false;  // whether its user sees that value, which is not so if it is scaled or stands for a mask
};

// What the daemon tells a Stitcher about one subject of a grid stream. It travels as JSON, since the library that
// writes files holds no Protobuf code.
struct StitchPlan {
  std::string id;
  Coords shape;  // this and the next four are on the stream's grid
  Coords window;
  Coords overlap;
  Box region;
  Box owned;            // what this rank writes; may be empty
  int64_t windows = 0;  // that this rank gets, each view counted
  // Where a mask leaves windows out: the runs [first, end) of the batch's `index` that this rank gets, in order. Empty
  // otherwise, and where they are too many to send.
  std::vector<std::pair<int64_t, int64_t>> places;
  int64_t batch = 1;
  int64_t world = 1;
  int64_t views = 1;        // of each window
  bool tells_axes = false;  // batches have window_axes
  std::string warp;         // a step of the augmentation that cannot be undone, or empty
  bool scaled = false;      // every field has a scale
  bool drops_windows = false;
  bool rows_split = false;  // ranks take turns at the windows, so that none has them all
  bool by_block = false;    // other ranks may own the rest of the region
  GridMap grid;
  Geometry geometry;
  bool is_placeholder = false;  // as in ArrayInfo
  // Where the stream leaves out axes of space or time that have length 1: the geometry with them, and their numbers in
  // it. Otherwise there are no numbers.
  Geometry full_geometry;
  Coords flat_axes;
  NodataSource nodata;
  std::vector<std::string> source_files;
  std::vector<std::string> source_marks;   // their file_mark()
  std::vector<std::string> source_arrays;  // each file's path with the inner one, as a Zarr has it on disk

  // Whether other ranks write the rest of the subject's array.
  [[nodiscard]] bool is_shared() const { return by_block && !owned.empty() && owned != region; }
  // Whether the stream's voxels on an axis are the source's.
  [[nodiscard]] bool is_unchanged(int axis) const { return grid.scale[axis] == 1 && grid.offset[axis] == 0; }
  [[nodiscard]] GridAxis axis(int number) const {
    return {region.start[number], region.size[number], window[number], overlap[number]};
  }
};

// What tells a file or folder from others under whichever path it is mounted: its inode, size and mtime. Empty if
// there is none.
std::string file_mark(const std::string& path);

std::string plan_to_json(const StitchPlan& plan);
StitchPlan plan_from_json(const std::string& text);

}  // namespace patchfeed
