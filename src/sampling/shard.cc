#include "sampling/shard.h"

namespace patchfeed {
namespace {

// The box of one of `world` ranks that share a region. Only axes with a `step` are cut, at its multiples.
Box bisect(Box box, const Coords& step, int64_t rank, int64_t world) {
  const auto cells = [&](int axis) {
    return step[axis] == 0 ? 1 : ceil_div(box.end(axis), step[axis]) - box.start[axis] / step[axis];
  };
  while (world > 1) {
    int axis = 0;
    for (int other = 1; other < box.rank(); ++other) axis = cells(other) > cells(axis) ? other : axis;
    const int64_t count = cells(axis);
    if (count == 1) break;
    const int64_t before = std::max<int64_t>(1, static_cast<int64_t>(__int128_t{count} * (world / 2) / world));
    const int64_t ranks_before =
        std::max<int64_t>(1, static_cast<int64_t>((2 * __int128_t{world} * before / count + 1) / 2));
    const int64_t cut = (box.start[axis] / step[axis] + before) * step[axis];
    if (rank < ranks_before) {
      box.size[axis] = cut - box.start[axis];
      world = ranks_before;
    } else {
      box.size[axis] = box.end(axis) - cut;
      box.start[axis] = cut;
      rank -= ranks_before;
      world -= ranks_before;
    }
  }
  if (rank > 0) box.size[0] = 0;
  return box;
}

}  // namespace

ShardPlan::ShardPlan(const Catalog& catalog, const Sampler& sampler, const SamplerSpec& spec, int64_t rank,
                     int64_t world, Budget& budget)
    : catalog_(catalog), rank_(rank), world_(world), depth_(spec.shard == Shard::kBlock ? spec.window[0] : 0) {
  if (depth_ > 0 && all_slabs() < world) {
    choose_block(spec.window);
  } else if (depth_ > 0) {
    first_ = start_of(rank);
    end_ = start_of(rank + 1);
  }
  const auto for_each_run = [&](Sampler::PlaceSink visit) {
    for (int64_t subject = 0; subject < catalog.size(); ++subject) {
      if (const Box box = owned(subject); !box.empty()) sampler.places_touching(subject, box, visit);
    }
  };
  int64_t most_runs = depth_ > 0 ? end_.subject - first_.subject + 1 : ceil_div(catalog.size(), world);
  if (block_) for_each_run([&](int64_t, int64_t) { ++most_runs; });
  share_ = budget.reserve(16 * most_runs, "this rank's subjects");
  firsts_.reserve(most_runs);
  ends_.reserve(most_runs);
  for_each_run([&](int64_t first, int64_t end) {
    firsts_.push_back(first);
    ends_.push_back(size() + end - first);
  });
}

// Each subject has one rank, and a share of the others by its voxels.
void ShardPlan::choose_block(const Coords& window) {
  __int128_t total = 0;
  for (int64_t subject = 0; subject < catalog_.size(); ++subject) total += catalog_.sampled(subject).size.product();
  __int128_t voxels = 0;
  int64_t subject = -1;
  int64_t first_rank = 0;
  int64_t end_rank = 0;
  while (end_rank <= rank_) {
    voxels += catalog_.sampled(++subject).size.product();
    first_rank = end_rank;
    end_rank = subject + 1 + static_cast<int64_t>((world_ - catalog_.size()) * voxels / total);
  }
  first_ = end_ = {subject, 0};
  // On an axis that is resampled or reversed, a cut would not fall between the chunks of a stitched output.
  const GridMap grid = catalog_.open(subject)->grid;
  const Box region = catalog_.sampled(subject);
  Coords step = Coords::filled(window.rank(), 0);
  for (int axis = 0; axis < step.rank(); ++axis) {
    if (grid.scale[axis] == 1 && grid.offset[axis] == 0) step[axis] = window[axis];
  }
  if (step == Coords::filled(window.rank(), 0)) step[0] = depth_;
  block_ = bisect(region, step, rank_ - first_rank, end_rank - first_rank);
}

int64_t ShardPlan::slabs_of(const Box& region) const {
  return ceil_div(region.end(0), depth_) - region.start[0] / depth_;
}

__int128_t ShardPlan::all_slabs() const {
  __int128_t total = 0;
  for (int64_t subject = 0; subject < catalog_.size(); ++subject) total += slabs_of(catalog_.sampled(subject));
  return total;
}

// Each rank takes an equal run of all subjects' slabs, laid end to end.
ShardPlan::Slab ShardPlan::start_of(int64_t rank) const {
  __int128_t before = all_slabs() * rank / world_;
  for (int64_t subject = 0; subject < catalog_.size(); ++subject) {
    const int64_t slabs = slabs_of(catalog_.sampled(subject));
    if (before < slabs) return {subject, static_cast<int64_t>(before)};
    before -= slabs;
  }
  return {catalog_.size(), 0};
}

Box ShardPlan::owned(int64_t subject) const {
  if (block_ && subject == first_.subject) return *block_;
  const Box region = catalog_.sampled(subject);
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
