#pragma once

#include <string_view>

namespace patchfeed {

// What the rest of the program needs to know about a kind of sampler.
struct SamplerTraits {
  // What it reads from `sampler.source`.
  enum class Target { kNone, kLabels, kWeights };

  Target target = Target::kNone;
  bool is_random = false;     // it draws `samples` for an epoch, in place of going through a list
  bool draws_voxels = false;  // a sample is a voxel and not a window, so spatial steps must leave that voxel in place
  bool has_points = false;    // from a table, whose further columns fields may serve
  bool tiles = false;         // its windows cover each subject, and can be stitched
  bool is_ragged = false;     // a sample is a whole subject
  bool shards = false;        // its samples come subject after subject unless they are shuffled
};

// `kind` must be one of the spec's choices.
const SamplerTraits& traits_of(std::string_view kind);

}  // namespace patchfeed
