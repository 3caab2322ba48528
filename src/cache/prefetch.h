#pragma once

#include <memory>
#include <vector>

#include "base/function_ref.h"
#include "cache/read_plan.h"

namespace patchfeed {

// The pages of one request.
struct PageRun {
  std::shared_ptr<const File> file;
  int64_t first = 0;
  int64_t count = 0;

  [[nodiscard]] int64_t bytes() const;
};
// For the URLs among `ranges`: their pages, joined where they touch.
std::vector<PageRun> page_runs_of(std::vector<Extent> ranges);

// For a thread that may wait, and is about to read from URLs: brings what `plan` names into the block cache with many
// requests at once, planning again while that finds more. It stops at an eighth of the free budget, and leaves the
// rest to the read. It throws what the read would, and does nothing on a NonBlocking thread.
void prefetch(FunctionRef<void(ReadPlan&)> plan);

}  // namespace patchfeed
