#include "sampling/centers.h"

#include "base/error.h"
#include "catalog/name_list.h"

namespace patchfeed {
namespace {

SubjectTable index_masks(const SamplerContext& context, Digest settings, const MaskIndexes::Write& write) {
  const size_t mask = *context.spec.mask;
  context.catalog.require_one_channel(mask, "sampler.mask");
  const auto build = [&](const Subject& subject, Append append, Advance advance) {
    const bool has_boxes = write(subject.sources[mask].arrays[0], subject.sampled, advance, append);
    append(bytes_of_value(int64_t{has_boxes ? 1 : 0}));
  };
  settings.add(MaskIndex::kFormatVersion).add("box index 2");
  const SubjectTable::Recipe recipe{"mask", "indexing masks", settings, {mask}, sizeof(MaskIndex::Tail) + 8, build};
  return {context.storage, context.catalog, recipe, context.threads, context.reporter};
}

}  // namespace

MaskIndexes::MaskIndexes(const SamplerContext& context, std::string_view where, const Digest& settings,
                         const Write& write)
    : entries_(index_masks(context, settings, write)) {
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

ByteRange MaskIndexes::entry(int64_t subject) const {
  const ByteRange whole = entries_.entry(subject);
  return {whole.offset, whole.size - 8};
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

Lattice window_centers(const Box& region, const SamplerSpec& spec) {
  Box room = region;
  for (int axis = 0; axis < spec.overhang.rank(); ++axis) {
    const int64_t overhang = std::max(spec.overhang[axis], ceil_div(spec.window[axis] - region.size[axis], 2));
    room.start[axis] -= overhang;
    room.size[axis] += 2 * overhang;
  }
  return window_centers(room, spec.window);
}

Box centers_touching(const Box& box, const Coords& window) {
  Box centers = box;
  for (int axis = 0; axis < box.rank(); ++axis) {
    centers.start[axis] += window[axis] / 2 - window[axis] + 1;
    centers.size[axis] += window[axis] - 1;
  }
  return centers;
}

Digest with_outside(Digest digest, const SamplerSpec& spec) {
  if (spec.outside.rank() > 0)
    digest.add("outside")
        .add(shape_text(spec.outside.start))
        .add(shape_text(spec.outside.size))
        .add(shape_text(spec.window));
  return digest;
}

Digest with_overhang(Digest digest, const SamplerSpec& spec) {
  if (spec.overhang.rank() > 0) digest.add("overhang").add(shape_text(spec.overhang));
  return digest;
}

int64_t count_around(const Lattice& lattice, const Box& hole) {
  return lattice.size() - (hole.rank() == 0 ? 0 : lattice.points_in(hole).size.product());
}

Coords point_around(const Lattice& lattice, const Box& hole, int64_t nth) {
  if (hole.rank() == 0) return lattice.at(nth);
  int64_t rank = 0;
  for_each_box_around(Box::whole(lattice.count), lattice.points_in(hole), [&](const Box& part) {
    if (nth >= 0 && nth < part.size.product()) rank = lattice.rank_of(Lattice::over(part).at(nth));
    nth -= part.size.product();
  });
  return lattice.at(rank);
}

Centers::Centers(const SamplerContext& context, const Digest& settings, std::function<Lattice(const Box&)> lattice_for,
                 std::function<Box(const Box&)> hole_for)
    : catalog_(context.catalog), lattice_for_(std::move(lattice_for)), hole_for_(std::move(hole_for)) {
  if (context.spec.mask) {
    const auto write = [&](const SourceArray& mask, const Box& sampled, Advance advance, Append append) {
      return write_index(mask, sampled, context.storage.budget, advance, append);
    };
    indexes_.emplace(context, "at every possible centre", with_outside(settings, context.spec), write);
    return;
  }
  for (int64_t subject = 0; context.spec.outside.rank() > 0 && subject < subjects(); ++subject) {
    if (count(subject) > 0) continue;
    fail(ErrorCode::kData,
         "sampler.outside: leaves no room for a window of {} in subject {} ({}); shrink the box, lower sampler.size, "
         "or exclude the subject",
         shape_text(context.spec.window), catalog_.id(subject), shape_text(catalog_.sampled(subject).size));
  }
}

bool Centers::write_index(const SourceArray& mask, const Box& sampled, Budget& budget, Advance advance,
                          Append append) const {
  Lattice lattice = lattice_for_(sampled);
  const Box hole = hole_for_(sampled).rank() == 0 ? Box() : lattice.points_in(hole_for_(sampled));
  if (is_coarse(mask)) {
    BoxIndex::write(
        lattice,
        [&](BoxIndex::BoxSink visit) {
          scan_coarse_mask(mask, sampled, budget, advance, [&](const Box& voxels) {
            if (const Box points = lattice.points_in(voxels); !points.empty()) for_each_box_around(points, hole, visit);
          });
        },
        append);
    return true;
  }
  // The one centre of a window that straddles its axis may lie just beyond the box.
  for (int axis = 0; axis < sampled.rank(); ++axis) {
    if (lattice.first[axis] >= sampled.end(axis))
      lattice.first[axis] = std::max(mask.spatial_shape()[axis], mask.extent().end(axis + 1));
  }
  MaskIndex::write([&](RunSink visit) { scan_mask(mask, lattice, budget, advance, visit, hole); }, append);
  return false;
}

int64_t Centers::count(int64_t subject) const {
  if (masked()) return indexes_->count(subject);
  const Box sampled = catalog_.sampled(subject);
  return count_around(lattice_for_(sampled), hole_for_(sampled));
}

Coords Centers::at(int64_t subject, int64_t nth, Reader& reader) const {
  const Box sampled = catalog_.sampled(subject);
  const Lattice lattice = lattice_for_(sampled);
  if (!masked()) return point_around(lattice, hole_for_(sampled), nth);
  return lattice.at(indexes_->has_boxes(subject) ? indexes_->boxes_of(subject).select(lattice, nth, reader)
                                                 : indexes_->of(subject).select(nth, reader));
}

}  // namespace patchfeed
