#include "inspection/evenness.h"

#include <cmath>

#include "base/error.h"
#include "catalog/viewpoint.h"

namespace patchfeed {
namespace {

// A voxel's lengths in the order of the spec's `spacing`, as that leaves them. Empty if one is unknown.
std::vector<double> spacing_of(const CatalogSpec& spec, const Subject& subject, const SourceArray& reference) {
  const std::vector<double> own = reference.own_spacing();
  std::vector<double> spacing(own.size());
  for (size_t axis = 0; axis < own.size(); ++axis) {
    const size_t before = spec.transpose.empty() ? axis : spec.transpose[axis];
    const bool resampled = !spec.spacing.empty() && spec.spacing[before] > 0;
    spacing[before] = resampled ? spec.spacing[before] : own[subject.grid.source_axis[axis]];
    if (!(spacing[before] > 0)) return {};
  }
  return spacing;
}

std::string spacing_text(const std::vector<double>& spacing) {
  std::vector<std::string> steps;
  steps.reserve(spacing.size());
  for (const double step : spacing) steps.push_back(fmt::format("{:.4g}", step));
  return "[" + list_text(steps) + "]";
}

Problem warning(std::string_view kind, const std::pair<std::string, std::string>& array, const std::string& text) {
  return {Problem::Severity::kWarning, kind, array.first, array.second, array.first + ": " + text};
}

}  // namespace

void Evenness::add(const CatalogSpec& spec, const Subject& subject, bool has_failed) {
  const SourceArray& reference = subject.sources[reference_source(spec.sources)].arrays.front();
  const std::pair name(reference.volume().name(), subject.id);
  if (std::vector<double> spacing = spacing_of(spec, subject, reference); !spacing.empty()) {
    spacings_[{spec.spatial_rank, spec.spacing}][name] = std::move(spacing);
  }
  const std::optional<Affine>& affine = reference.volume().info().affine;
  if (!spec.orientation.empty() || spec.spatial_rank < 3 || !affine || has_failed) return;
  if (std::string letters = orientation_of(*affine); !letters.empty()) orientations_[name] = std::move(letters);
}

void Evenness::report(ProblemSink sink) const {
  for (const auto& [wanted, spacings] : spacings_) report_spacings(spacings, sink);
  if (!orientations_.empty()) report_orientations(orientations_, sink);
}

void Evenness::report_spacings(const Values<std::vector<double>>& spacings, ProblemSink sink) {
  std::vector<double> median;
  for (size_t axis = 0; axis < spacings.begin()->second.size(); ++axis) {
    std::vector<double> steps;
    for (const auto& [name, spacing] : spacings) steps.push_back(spacing[axis]);
    std::ranges::sort(steps);
    median.push_back(steps[(steps.size() - 1) / 2]);
  }
  const auto departure = [&](const auto& entry) {
    double most = 0;
    for (size_t i = 0; i < median.size(); ++i) most = std::max(most, std::abs(std::log(entry.second[i] / median[i])));
    return most;
  };
  const auto odd = std::ranges::count_if(spacings, [&](const auto& one) { return departure(one) > kSpacingTolerance; });
  if (odd == 0) return;
  const auto& [name, farthest] = *std::ranges::max_element(spacings, {}, departure);
  sink(warning("spacing", name,
               fmt::format("spacing {} is the farthest from the median, from which {} of {} subjects differ; resample "
                           "all with spacing: {}",
                           spacing_text(farthest), odd, spacings.size(), spacing_text(median))));
}

void Evenness::report_orientations(const Values<std::string>& orientations, ProblemSink sink) {
  std::map<std::string, size_t> counts;
  for (const auto& [name, letters] : orientations) ++counts[letters];
  if (counts.size() == 1) return;
  const std::string& usual =
      std::ranges::max_element(orientations, {}, [&](const auto& one) { return counts[one.second]; })->second;
  const auto& [name, odd] = *std::ranges::find_if(orientations, [&](const auto& one) { return one.second != usual; });
  sink(warning("orientation", name,
               fmt::format("orientation {0} is not the usual {1}, as in {2} of {3} subjects; turn all alike with "
                           "orientation: {1}",
                           odd, usual, orientations.size() - counts[usual], orientations.size())));
}

}  // namespace patchfeed
