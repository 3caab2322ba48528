#pragma once

#include <vector>

#include "base/stitch_plan.h"

// What a Stitcher refuses when it is made, before any inference is spent. Faults are kUsage.
namespace patchfeed {

// Whether the stream's windows can be put back together.
void check_stream(const StitchPlan& plan);
// Whether this rank's outputs, named `out` with each id, leave the source data alone.
void check_spares_sources(const std::vector<StitchPlan>& plans, const std::string& out);

}  // namespace patchfeed
