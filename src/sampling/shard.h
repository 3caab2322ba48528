#pragma once

#include <optional>
#include <vector>

#include "sampling/sampler.h"

namespace patchfeed {

// The samples of one rank under `shard: subject` or `block`, as docs/order.md defines them. Immutable. The catalog is
// borrowed.
class ShardPlan {
 public:
  ShardPlan(const Catalog& catalog, const Sampler& sampler, const SamplerSpec& spec, int64_t rank, int64_t world,
            Budget& budget);

  // May be 0.
  [[nodiscard]] int64_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  // The place in the epoch of the rank's nth sample.
  [[nodiscard]] int64_t index(int64_t nth) const;
  // The voxels that this rank alone answers for. Empty if it has none of the subject.
  [[nodiscard]] Box owned(int64_t subject) const;
  // Whether ranks outnumber the slabs, so that subjects are cut on other axes too.
  [[nodiscard]] bool cuts_every_axis() const { return block_.has_value(); }

 private:
  struct Slab {
    int64_t subject = 0;
    int64_t number = 0;
  };
  [[nodiscard]] int64_t slabs_of(const Box& region) const;
  [[nodiscard]] __int128_t all_slabs() const;
  [[nodiscard]] Slab start_of(int64_t rank) const;
  void choose_block(const Coords& window);

  const Catalog& catalog_;
  int64_t rank_;
  int64_t world_;
  int64_t depth_;  // of a slab; 0 where ranks take whole subjects
  Slab first_;
  Slab end_;
  std::optional<Box> block_;  // of the subject of `first_`, in place of slabs
  Budget::Share share_;
  // Runs of consecutive places: where each starts in the epoch, and ends among the rank's samples.
  std::vector<int64_t> firsts_;
  std::vector<int64_t> ends_;
};

}  // namespace patchfeed
