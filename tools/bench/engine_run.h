#pragma once

#include <filesystem>
#include <string>

#include "engine/stream.h"

// Runs the engine in this process, as a daemon would for a trainer that takes batches as fast as they come.
namespace patchfeed {

std::string contents_of(const std::filesystem::path& path);
// Relative paths start at the working directory.
JobSpec read_job_spec(const std::string& path);

struct EngineRun {
  int64_t samples = 0;
  double seconds = 0;
  int workers = 0;
  int prefetch = 0;
};
// Once the stream is open it runs twice for `seconds`, the first time to fill the caches, and calls `on_run` before
// each. `threads` is as --threads, or 0.
EngineRun run_engine(const JobSpec& spec, const StorageOptions& options, int threads, double seconds,
                     FunctionRef<void()> on_run);

}  // namespace patchfeed
