#pragma once

#include "patchfeed/v1/feed.pb.h"
#include "recipe/job_spec.h"

namespace patchfeed {

// Applies the chosen part, makes every check that needs no file, and fills in the defaults. Throws kSpec naming the
// key, or kUsage.
JobSpec job_from_spec(const v1::Open& open);

}  // namespace patchfeed
