#include "sampling/shard.h"

namespace patchfeed {
namespace {

// Each rank takes an equal run of all subjects' slabs, laid end to end.
std::vector<Box> owned_slabs(const std::vector<Subject>& subjects, int64_t depth, int64_t rank, int64_t world) {
  const auto slabs_of = [&](const Box& region) { return ceil_div(region.end(0), depth) - region.start[0] / depth; };
  __int128_t total = 0;
  for (const Subject& subject : subjects) total += slabs_of(subject.region);
  __int128_t first = total * rank / world;
  __int128_t end = total * (rank + 1) / world;
  std::vector<Box> owned;
  for (const Subject& subject : subjects) {
    const int64_t slabs = slabs_of(subject.region);
    const auto within = [&](__int128_t slab) { return static_cast<int64_t>(std::clamp<__int128_t>(slab, 0, slabs)); };
    Box box = subject.region;
    box.start[0] = (box.start[0] / depth + within(first)) * depth;
    box.size[0] = (within(end) - within(first)) * depth;
    owned.push_back(intersect(box, subject.region));
    first -= slabs;
    end -= slabs;
  }
  return owned;
}

}  // namespace

ShardPlan::ShardPlan(const Catalog& catalog, const Sampler& sampler, const SamplerSpec& spec, int64_t rank,
                     int64_t world) {
  const std::vector<Subject>& subjects = catalog.subjects();
  if (spec.shard == Shard::kBlock) owned_ = owned_slabs(subjects, spec.window[0], rank, world);
  for (int64_t subject = 0; subject < std::ssize(subjects); ++subject) {
    if (spec.shard == Shard::kSubject) {
      owned_.push_back(subjects[subject].region);
      if (subject % world != rank) owned_.back().size[0] = 0;
    }
    if (owned_[subject].empty()) continue;
    const auto [first, end] = sampler.places_touching(subject, owned_[subject]);
    firsts_.push_back(first);
    ends_.push_back(size() + end - first);
  }
}

int64_t ShardPlan::index(int64_t nth) const {
  const int64_t run = std::ranges::upper_bound(ends_, nth) - ends_.begin();
  return firsts_[run] + nth - (run == 0 ? 0 : ends_[run - 1]);
}

}  // namespace patchfeed
