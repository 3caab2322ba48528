#pragma once

#include "base/parallel.h"
#include "stitch/canvas.h"

namespace patchfeed {

class SharedZarr;

struct RenderSpec {
  std::string name;
  bool argmax = false;
  DType dtype = DType::kFloat32;
  bool overwrite = false;
  SharedZarr* shared = nullptr;  // if other ranks write the rest
};

// Writes the canvas on the source's grid, a few megabytes at a time. Throws kData for a label that the dtype
// cannot hold.
void render(Canvas& canvas, const StitchPlan& plan, const RenderSpec& spec, Heartbeat heartbeat);

}  // namespace patchfeed
