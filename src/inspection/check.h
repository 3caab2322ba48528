#pragma once

#include "base/reporter.h"
#include "cache/storage.h"
#include "catalog/problem.h"
#include "recipe/job_spec.h"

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
