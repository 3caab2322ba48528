#include "sampling/shard.h"

namespace patchfeed {

ShardPlan::ShardPlan(const Catalog& catalog, const Sampler& sampler, const SamplerSpec& spec, int64_t rank,
                     int64_t world, Budget& budget)
    : catalog_(catalog), rank_(rank), world_(world), depth_(spec.shard == Shard::kBlock ? spec.window[0] : 0) {
  if (depth_ > 0) {
    first_ = start_of(rank);
    end_ = start_of(rank + 1);
  }
  const int64_t most_runs = depth_ > 0 ? end_.subject - first_.subject + 1 : ceil_div(catalog.size(), world);
  share_ = budget.reserve(16 * most_runs, "this rank's subjects");
  firsts_.reserve(most_runs);
  ends_.reserve(most_runs);
  for (int64_t subject = 0; subject < catalog.size(); ++subject) {
    const Box box = owned(subject);
    if (box.empty()) continue;
    const auto [first, end] = sampler.places_touching(subject, box);
    firsts_.push_back(first);
    ends_.push_back(size() + end - first);
  }
}

int64_t ShardPlan::slabs_of(const Box& region) const {
  return ceil_div(region.end(0), depth_) - region.start[0] / depth_;
}

// Each rank takes an equal run of all subjects' slabs, laid end to end.
ShardPlan::Slab ShardPlan::start_of(int64_t rank) const {
  __int128_t total = 0;
  for (int64_t subject = 0; subject < catalog_.size(); ++subject) total += slabs_of(catalog_.region(subject));
  __int128_t before = total * rank / world_;
  for (int64_t subject = 0; subject < catalog_.size(); ++subject) {
    const int64_t slabs = slabs_of(catalog_.region(subject));
    if (before < slabs) return {subject, static_cast<int64_t>(before)};
    before -= slabs;
  }
  return {catalog_.size(), 0};
}

Box ShardPlan::owned(int64_t subject) const {
  const Box region = catalog_.region(subject);
  Box box = region;
  if (depth_ == 0) {
    if (subject % world_ != rank_) box.size[0] = 0;
    return box;
  }
  const auto slabs_before = [&](const Slab& slab) {
    if (subject == slab.subject) return slab.number;
    return subject < slab.subject ? slabs_of(region) : 0;
  };
  box.start[0] = (box.start[0] / depth_ + slabs_before(first_)) * depth_;
  box.size[0] = (slabs_before(end_) - slabs_before(first_)) * depth_;
  return intersect(box, region);
}

int64_t ShardPlan::index(int64_t nth) const {
  const int64_t run = std::ranges::upper_bound(ends_, nth) - ends_.begin();
  return firsts_[run] + nth - (run == 0 ? 0 : ends_[run - 1]);
}

}  // namespace patchfeed
