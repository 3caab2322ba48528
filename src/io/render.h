#pragma once

#include "core/parallel.h"
#include "io/canvas.h"

namespace patchfeed {

struct RenderSpec {
  std::string name;
  int64_t channels = 1;
  bool argmax = false;
  bool nearest = false;
  DType dtype = DType::kFloat32;
  bool overwrite = false;
};

// Whether other ranks write the rest of the subject's array.
inline bool is_shared(const StitchPlan& plan) { return plan.by_block && plan.owned != plan.region; }
// Throws kUsage unless the ranks' slabs are whole chunks of the source's grid.
void check_shareable(const StitchPlan& plan);

// Writes the canvas on the source's grid, a few megabytes at a time.
void render(Canvas& canvas, const StitchPlan& plan, const RenderSpec& spec, Heartbeat heartbeat);

}  // namespace patchfeed
