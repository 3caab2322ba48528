#pragma once

#include "core/reporter.h"
#include "dataset/problem.h"
#include "pipeline/job_spec.h"
#include "storage/storage.h"

namespace patchfeed {

struct CheckResult {
  int64_t subjects = 0;
  std::vector<Problem> problems;  // by path, each once
};

// For each of a spec's parts, goes through all of its headers and, unless `headers_only`, all of its values. Then it
// opens the part over the subjects that have no error, so that a stream opens wherever this finds none. Throws only for
// want of resources.
CheckResult check_parts(Storage& storage, const std::vector<JobSpec>& parts, bool headers_only, int threads,
                        Reporter& reporter);

}  // namespace patchfeed
