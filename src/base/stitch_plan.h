#pragma once

#include <string>
#include <vector>

#include "base/geometry.h"
#include "base/grid.h"

namespace patchfeed {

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
  std::vector<std::string> source_files;
  std::vector<std::string> source_marks;  // their file_mark()

  // Whether other ranks write the rest of the subject's array.
  [[nodiscard]] bool is_shared() const { return by_block && !owned.empty() && owned != region; }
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
