#pragma once

#include <vector>

#include "sampling/sampler.h"

namespace patchfeed {

// The samples of one rank under `shard: subject` or `block`, as docs/order.md defines them. Immutable.
class ShardPlan {
 public:
  ShardPlan(const Catalog& catalog, const Sampler& sampler, const SamplerSpec& spec, int64_t rank, int64_t world);

  // May be 0.
  [[nodiscard]] int64_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  // The place in the epoch of the rank's nth sample.
  [[nodiscard]] int64_t index(int64_t nth) const;
  // The voxels that this rank alone answers for. Empty if it has none of the subject.
  [[nodiscard]] const Box& owned(int64_t subject) const { return owned_[subject]; }

 private:
  std::vector<Box> owned_;
  // Runs of consecutive places: where each starts in the epoch, and ends among the rank's samples.
  std::vector<int64_t> firsts_;
  std::vector<int64_t> ends_;
};

}  // namespace patchfeed
