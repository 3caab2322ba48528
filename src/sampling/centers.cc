#include "sampling/centers.h"

#include "base/error.h"
#include "catalog/name_list.h"

namespace patchfeed {
namespace {

SubjectTable index_masks(const SamplerContext& context, Digest settings, const MaskIndexes::Scan& scan) {
  const size_t mask = *context.spec.mask;
  context.catalog.require_one_channel(mask, "sampler.mask");
  const auto build = [&](const Subject& subject, Append append, Heartbeat heartbeat) {
    MaskIndex::write([&](RunSink visit) { scan(subject.sources[mask].arrays[0], subject.region, heartbeat, visit); },
                     append);
  };
  settings.add(MaskIndex::kFormatVersion);
  const SubjectTable::Recipe recipe{"mask", "indexing masks", settings, {mask}, sizeof(MaskIndex::Tail), build};
  return {context.storage, context.catalog, recipe, context.threads, context.reporter};
}

}  // namespace

MaskIndexes::MaskIndexes(const SamplerContext& context, std::string_view where, const Digest& settings,
                         const Scan& scan)
    : entries_(index_masks(context, settings, scan)) {
  const Catalog& catalog = context.catalog;
  FirstNames empty;
  for (int64_t subject = 0; subject < catalog.size(); ++subject) {
    const auto tail = entries_.tail<MaskIndex::Tail>(subject);
    digest_.add(tail.digest);
    if (tail.count == 0) empty.add([&] { return catalog.id(subject); });
  }
  const auto empty_count = static_cast<int64_t>(empty.count());
  nonempty_count_ = catalog.size() - empty_count;
  if (nonempty_count_ == 0) {
    fail(ErrorCode::kData, "{}: zero {}{}; check sampler.mask",
         catalog.first().sources[*context.spec.mask].arrays[0].volume().name(), where,
         catalog.size() > 1 ? ", like every other subject's mask" : "");
  }
  if (empty_count == 0) return;
  context.reporter.warn(
      fmt::format("sampler.mask is zero {} of these subjects, which give no samples: {}", where, empty.text()));
  share_ = context.storage.budget.reserve(8 * empty_count, "the subjects in which sampler.mask is zero");
  nonempty_before_.reserve(empty_count);
  for (int64_t subject = 0; subject < catalog.size(); ++subject) {
    if (count(subject) == 0) nonempty_before_.push_back(subject - std::ssize(nonempty_before_));
  }
}

int64_t MaskIndexes::nonempty(int64_t nth) const {
  return nth + (std::ranges::upper_bound(nonempty_before_, nth) - nonempty_before_.begin());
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

Centers::Centers(const SamplerContext& context, const Digest& settings, std::function<Lattice(const Box&)> lattice_for)
    : catalog_(context.catalog), lattice_for_(std::move(lattice_for)) {
  if (!context.spec.mask) return;
  const auto scan = [&](const SourceArray& mask, const Box& region, Heartbeat heartbeat, RunSink visit) {
    // The one centre of a window that straddles its axis may lie just beyond the region.
    Lattice inside = lattice_for_(region);
    for (int axis = 0; axis < region.rank(); ++axis) {
      if (inside.first[axis] >= region.end(axis)) inside.first[axis] = mask.spatial_shape()[axis];
    }
    scan_mask(mask, inside, context.storage.budget, heartbeat, visit);
  };
  indexes_.emplace(context, "at every possible centre", settings, scan);
}

int64_t Centers::count(int64_t subject) const { return masked() ? indexes_->count(subject) : lattice(subject).size(); }

Coords Centers::at(int64_t subject, int64_t nth, Reader& reader) const {
  return lattice(subject).at(masked() ? indexes_->of(subject).select(nth, reader) : nth);
}

}  // namespace patchfeed
