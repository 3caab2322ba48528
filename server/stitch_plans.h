#pragma once

#include <string>

#include "recipe/job.h"

namespace patchfeed {

// The numbered subject's StitchPlan, as JSON. The job is prepared, and has the grid sampler.
std::string stitch_plan(const Job& job, const JobSpec& spec, int64_t number);

}  // namespace patchfeed
