#pragma once

#include <cstdint>
#include <string>

#include "base/system.h"

namespace patchfeed {

// What the launcher (torchrun, srun or mpirun) tells all the ranks of one launch alike. Empty unless it started
// exactly `world` processes, since ranks may also be jobs of their own.
inline std::string launch_id(int64_t world) {
  const auto started_all = [&](const char* variable) { return environment(variable) == std::to_string(world); };
  if (started_all("WORLD_SIZE")) return environment("TORCHELASTIC_RUN_ID") + " " + environment("MASTER_PORT");
  if (started_all("OMPI_COMM_WORLD_SIZE")) return environment("PMIX_NAMESPACE");
  if (!started_all("SLURM_STEP_NUM_TASKS")) return "";
  return environment("SLURM_JOB_ID") + " " + environment("SLURM_STEP_ID") + " " + environment("SLURM_RESTART_COUNT");
}

}  // namespace patchfeed
