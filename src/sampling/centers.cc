#include "sampling/centers.h"

#include "base/error.h"

namespace patchfeed {

MaskIndexes index_masks(const SamplerContext& context, std::string_view where,
                        FunctionRef<std::unique_ptr<MaskIndex>(int64_t, const SourceArray&, Heartbeat)> make) {
  const std::vector<Subject>& all = context.catalog.subjects();
  const size_t mask = *context.spec.mask;
  context.catalog.require_one_channel(mask, "sampler.mask");
  MaskIndexes indexes(all.size());
  run_reported(
      "indexing masks", std::ssize(all), context.threads, context.reporter,
      [&](int64_t i, Heartbeat heartbeat) { indexes[i] = make(i, all[i].sources[mask].arrays[0], heartbeat); });

  std::vector<std::string> empty;
  for (size_t i = 0; i < all.size(); ++i) {
    if (indexes[i]->count() == 0) empty.push_back(all[i].id);
  }
  if (empty.size() == all.size()) {
    fail(ErrorCode::kData, "{}: zero {}{}; check sampler.mask", all[0].sources[mask].arrays[0].volume().name(), where,
         all.size() > 1 ? ", like every other subject's mask" : "");
  }
  if (!empty.empty()) {
    context.reporter.warn(
        fmt::format("sampler.mask is zero {} of these subjects, which give no samples: {}", where, list_text(empty)));
  }
  return indexes;
}

Digest digest_of(const MaskIndexes& indexes) {
  Digest digest;
  for (const auto& index : indexes) digest.add(index->digest());
  return digest;
}

int64_t file_bytes_of(const MaskIndexes& indexes) {
  int64_t bytes = 0;
  for (const auto& index : indexes) bytes += index->file_bytes();
  return bytes;
}

Lattice window_centers(const Box& region, const Coords& window) {
  Lattice lattice = Lattice::over(region);
  for (int axis = 0; axis < region.rank(); ++axis) {
    const int64_t overhang = std::max<int64_t>(0, window[axis] - region.size[axis]);
    lattice.first[axis] += window[axis] / 2 - overhang / 2;
    lattice.count[axis] += overhang - window[axis] + 1;
  }
  return lattice;
}

Centers::Centers(const SamplerContext& context, FunctionRef<Lattice(const Box&)> lattice_for) {
  lattices_.reserve(context.catalog.subjects().size());
  for (const Subject& subject : context.catalog.subjects()) lattices_.push_back(lattice_for(subject.region));
  if (!context.spec.mask) return;
  indexes_ = index_masks(context, "at every possible centre", [&](int64_t i, const SourceArray& mask, Heartbeat beat) {
    // The one centre of a window that straddles its axis may lie just beyond the region.
    Lattice inside = lattices_[i];
    const Box& region = context.catalog.subjects()[i].region;
    for (int axis = 0; axis < region.rank(); ++axis) {
      if (inside.first[axis] >= region.end(axis)) inside.first[axis] = mask.spatial_shape()[axis];
    }
    return std::make_unique<MaskIndex>(context.storage, mask, inside, beat);
  });
}

int64_t Centers::count(int64_t subject) const {
  return masked() ? indexes_[subject]->count() : lattices_[subject].size();
}

Coords Centers::at(int64_t subject, int64_t nth, Reader& reader) const {
  return lattices_[subject].at(masked() ? indexes_[subject]->select(nth, reader) : nth);
}

}  // namespace patchfeed
