#pragma once

#include "patchfeed/v1/feed.pb.h"
#include "pipeline/job_spec.h"

namespace patchfeed {

// Applies the chosen part, makes every check that needs no file, and fills in the defaults. Throws kSpec naming the
// key, or kUsage.
JobSpec job_from_spec(const v1::Open& open);

// The values of Open.part that give all of a spec's streams, train first. Where there is just one, it is empty.
std::vector<std::string> part_names(const v1::StreamSpec& spec);

}  // namespace patchfeed
