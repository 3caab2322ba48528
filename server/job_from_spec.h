#pragma once

#include "patchfeed/v1/feed.pb.h"
#include "pipeline/job_spec.h"

namespace patchfeed {

// Makes every check that needs no file, and fills in the defaults. Throws kSpec naming the key, or kUsage.
JobSpec job_from_spec(const v1::Open& open);

}  // namespace patchfeed
