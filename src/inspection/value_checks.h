#pragma once

#include "base/budget.h"
#include "catalog/problem.h"
#include "catalog/source.h"
#include "inspection/dataset_json.h"
#include "recipe/job_spec.h"

namespace patchfeed {

// What a stream would read of one volume.
struct VolumeInUse {
  std::string subject;
  size_t source = 0;
  std::vector<SourceArray> arrays;      // all of the one volume: several where `channels` picks apart
  Box voxels;                           // stored ones
  bool is_shared = false;               // with later subjects
  const DatasetJson* listed = nullptr;  // what names its labels, if anything does
};

// Unpacks the volume and reads those voxels once, in Volume::kPrepareBytes and what `budget` can spare. Reports each
// kind of problem at most once.
void check_values(const VolumeInUse& use, const JobSpec& job, Budget& budget, Heartbeat heartbeat, ProblemSink sink);

}  // namespace patchfeed
