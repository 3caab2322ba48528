#pragma once

#include <map>

#include "recipe/job.h"

namespace patchfeed {

// Shares from 0 to 1, of samples as they are drawn, before augmentation.
struct ClassShare {
  std::optional<double> requested;  // of the draws, where the sampler aims at it
  double centers = 0;               // of the samples, those whose centre has it
  double windows = 0;               // those whose window has it anywhere
  double voxels = 0;                // of the windows' voxels inside the volumes
};

struct ClassShares {
  static constexpr size_t kMaxClasses = 256;

  std::string source;
  int64_t samples = 0;
  ClassShare foreground;                 // all that is not 0
  std::map<double, ClassShare> classes;  // empty if there are more than kMaxClasses
};

// Draws `samples` spread over the first epoch of a prepared job, or with 0 as many as take a few seconds, and reads
// their labels: the sampler's source, else the first label source of one channel. Empty if there is none.
std::optional<ClassShares> class_shares(const Job& job, const JobSpec& spec, int64_t samples, Budget& budget,
                                        Reporter& reporter);

}  // namespace patchfeed
