#include "catalog/reference.h"

#include <cmath>

#include "catalog/axes.h"
#include "catalog/path_pattern.h"
#include "catalog/site.h"

namespace patchfeed {
namespace {

// Voxels count as finer only beyond the rounding of headers.
constexpr double kFiner = 0.99;
// One odd header must not decide for all subjects.
constexpr int kMostLooks = 4;

bool is_finer(const Candidate& a, const Candidate& b) {
  const bool converts = a.unit > 0 && b.unit > 0;
  return a.length > 0 && (b.length == 0 || a.length * (converts ? a.unit / b.unit : 1) < kFiner * b.length);
}

// The first whose header is no placeholder, or else the first that opens.
Candidate best_look(size_t source, int64_t subjects, CandidateOf candidate_of) {
  Candidate best;
  for (int64_t nth = 0, looks = 0; nth < subjects && looks < kMostLooks; ++nth) {
    const Candidate one = candidate_of(source, nth);
    if (!one.is_usable) continue;
    if (!one.is_placeholder) return one;
    if (looks++ == 0) best = one;
  }
  return best;
}

}  // namespace

Candidate::Candidate(const SourceArray& array, const SourceSpec& source, const CatalogSpec& spec)
    : is_usable(true), rank(array.spatial_axes().rank()), unit(spec.unit > 0 ? spec.unit : array.volume().info().unit) {
  const ArrayInfo& info = array.volume().info();
  const bool trusts_headers = std::ranges::any_of(
      spec.sources, [](const SourceSpec& one) { return one.aligned == false || !one.offset.empty(); });
  is_placeholder =
      info.affine && info.is_placeholder && info.frame != Frame::kPlain && source.spacing.empty() && !trusts_headers;
  has_place = info.affine && !is_placeholder && !info.is_cropped;
  const VoxelMap::Vector lengths = voxel_lengths(array, source, spec);
  const unsigned beside_space = axes_beside_space(array, source);
  double volume = 1;
  int axes = 0;
  for (int axis = 0; axis < rank; ++axis) {
    if (lengths[axis] == 0 || (beside_space >> static_cast<unsigned>(axis) & 1U) != 0) continue;
    volume *= lengths[axis];
    ++axes;
  }
  if (axes > 0) length = std::pow(volume, 1.0 / axes);
  // Beside a source with an offset, one that has only a spacing starts at 0.
  has_place |=
      length > 0 && std::ranges::any_of(spec.sources, [](const SourceSpec& one) { return !one.offset.empty(); });
}

size_t best_array(const Source& stack, const SourceSpec& source, const CatalogSpec& spec) {
  size_t best = 0;
  for (size_t i = 1; i < stack.arrays.size() && !source.is_aligned(); ++i) {
    const Candidate one(stack.arrays[i], source, spec);
    const Candidate leader(stack.arrays[best], source, spec);
    if (one.has_place == leader.has_place ? is_finer(one, leader) : one.has_place) best = i;
  }
  return best;
}

ReferenceChoice choose_reference(const CatalogSpec& spec, int64_t subjects, CandidateOf candidate_of) {
  const std::vector<SourceSpec>& sources = spec.sources;
  const size_t likeliest = reference_source(sources);
  const auto may_be = [](const SourceSpec& source) { return !source.is_companion && !source.is_optional; };
  if (std::ranges::count_if(sources, may_be) < 2) return {likeliest};
  std::vector<Candidate> all(sources.size());
  const auto look_at = [&](bool labels) {
    for (size_t i = 0; i < sources.size(); ++i) {
      if (may_be(sources[i]) && sources[i].is_label == labels) all[i] = best_look(i, subjects, candidate_of);
    }
  };
  // An atlas says nothing of where a subject lies.
  const auto is_real = [&](size_t i) {
    const bool is_atlas =
        sources[i].is_label && !has_id(sources[i].paths.front()) && has_id(sources[likeliest].paths.front());
    return all[i].has_place && !sources[i].is_aligned() && !is_atlas;
  };
  const auto any_is_real = [&] {
    bool any = false;
    for (size_t i = 0; i < all.size(); ++i) any |= is_real(i);
    return any;
  };
  look_at(false);
  if (!any_is_real()) look_at(true);
  const bool has_real = any_is_real();
  const auto standing = [&](size_t i) {
    return std::tuple(!all[i].is_usable, sources[i].is_aligned(), -all[i].rank, all[i].is_placeholder && has_real,
                      sources[i].is_label, !sources[i].is_served, !is_real(i));
  };
  ReferenceChoice choice;
  for (size_t i = 1; i < all.size(); ++i) {
    const size_t best = choice.source;
    if (all[i].is_usable && all[best].is_usable) {
      const bool differ =
          is_finer(all[i], all[best]) || is_finer(all[best], all[i]) || all[i].has_place != all[best].has_place;
      choice.is_plain &= !differ;
    }
    if (standing(i) == standing(best) ? is_finer(all[i], all[best]) : standing(i) < standing(best)) choice.source = i;
  }
  // A source that opens nowhere is reported as that, and nothing is compared with it.
  return all[choice.source].is_usable ? choice : ReferenceChoice{likeliest};
}

}  // namespace patchfeed
