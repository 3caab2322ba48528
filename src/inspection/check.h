#pragma once

#include "core/reporter.h"
#include "dataset/problem.h"
#include "pipeline/job_spec.h"
#include "storage/storage.h"

namespace patchfeed {

// Voxels whose lengths differ by more than this share count as of different sizes.
inline constexpr double kSpacingTolerance = 0.01;

struct CheckResult {
  int64_t subjects = 0;
  std::vector<Problem> problems;  // by path, each once
};

// Goes through all of a job's headers and, unless `headers_only`, all of its values. Then it opens the job over the
// subjects that have no error, so that a stream opens wherever this finds none. Throws only for want of resources.
CheckResult check_job(Storage& storage, const JobSpec& job, bool headers_only, int threads, Reporter& reporter);

}  // namespace patchfeed
