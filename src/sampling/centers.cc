#include "sampling/centers.h"

#include "core/error.h"

namespace patchfeed {

Centers::Centers(const SamplerContext& context, FunctionRef<Lattice(const Coords&)> lattice_for) {
  lattices_.reserve(context.catalog.subjects().size());
  for (const Subject& subject : context.catalog.subjects()) lattices_.push_back(lattice_for(subject.shape));
  if (context.spec.mask) index_mask(context, *context.spec.mask);
}

void Centers::index_mask(const SamplerContext& context, size_t mask) {
  const std::vector<Subject>& all = context.catalog.subjects();
  const Source& first = all.front().sources[mask];
  if (first.channels() != 1) {
    fail(ErrorCode::kData, "{}: has {} channels, but sampler.mask needs one; merge them into a mask of its own",
         first.arrays.front().volume().name(), first.channels());
  }
  indexes_.resize(all.size());
  run_reported("indexing masks", subjects(), context.threads, context.reporter, [&](int64_t i, Heartbeat heartbeat) {
    indexes_[i] = std::make_unique<MaskIndex>(context.storage, all[i].sources[mask].arrays[0], lattices_[i], heartbeat);
  });

  std::vector<std::string> empty;
  for (int64_t i = 0; i < subjects(); ++i) {
    if (count(i) == 0) empty.push_back(all[i].id);
  }
  if (empty.size() == all.size()) {
    fail(ErrorCode::kData, "{}: zero at every possible centre{}; check sampler.mask",
         first.arrays.front().volume().name(), all.size() > 1 ? ", like every other subject's mask" : "");
  }
  if (!empty.empty()) {
    context.reporter.warn(
        fmt::format("sampler.mask is zero at every possible centre of these subjects, which give no "
                    "samples: {}",
                    list_text(empty)));
  }
}

int64_t Centers::count(int64_t subject) const {
  return masked() ? indexes_[subject]->count() : lattices_[subject].size();
}

Coords Centers::at(int64_t subject, int64_t nth, Reader& reader) const {
  return lattices_[subject].at(masked() ? indexes_[subject]->select(nth, reader) : nth);
}

Digest Centers::index_digest() const {
  Digest digest;
  for (const auto& index : indexes_) digest.add(index->digest());
  return digest;
}

int64_t Centers::index_bytes() const {
  int64_t bytes = 0;
  for (const auto& index : indexes_) bytes += index->file_bytes();
  return bytes;
}

}  // namespace patchfeed
