#include "inspection/evenness.h"

#include <cmath>

#include "base/error.h"
#include "catalog/viewpoint.h"

namespace patchfeed {
namespace {

// A voxel's lengths in the order of the spec's `spacing`, as that leaves them, with 0 for time. Empty if one is
// unknown.
std::vector<double> spacing_of(const CatalogSpec& spec, const Subject& subject) {
  std::vector<double> spacing(subject.shape.rank());
  for (int axis = 0; axis < subject.shape.rank(); ++axis) {
    const double length = spacing[spec.transpose.empty() ? axis : spec.transpose[axis]] =
        served_length(spec, subject, axis);
    if (length == 0 && (subject.time_axes >> static_cast<unsigned>(axis) & 1U) == 0) return {};
  }
  return spacing;
}

std::string spacing_text(const std::vector<double>& spacing, const std::string& letters) {
  std::vector<std::string> steps;
  steps.reserve(spacing.size());
  for (size_t axis = 0; axis < spacing.size(); ++axis) {
    steps.push_back(fmt::format("{}{:.4g}", letters.empty() ? "" : letters.substr(axis, 1) + ": ", spacing[axis]));
  }
  return letters.empty() ? "[" + list_text(steps) + "]" : "{" + list_text(steps) + "}";
}

Problem warning(std::string_view kind, const std::pair<std::string, std::string>& array, const std::string& text) {
  return {Problem::Severity::kWarning, kind, array.first, array.second, array.first + ": " + text};
}

}  // namespace

void Evenness::add(const CatalogSpec& spec, const Subject& subject, bool has_failed) {
  const std::pair name(reference_of(spec, subject).volume().name(), subject.id);
  if (std::vector<double> spacing = spacing_of(spec, subject); !spacing.empty()) {
    Spacings& all = spacings_[{spec.spatial_rank, spec.spacing}];
    if (all.unit == 0) all.unit = subject.unit;
    if (subject.unit > 0 && subject.unit != all.unit) {
      all.mixes_units = true;
      for (double& length : spacing) length *= subject.unit / all.unit;
    }
    if (!std::ranges::is_sorted(spec.transpose) || !spec.spacing_axes.empty())
      all.letters = oriented_letters(subject, spec);
    all.lengths[name] = std::move(spacing);
  }
  if (std::string letters = served_orientation(spec, subject); letters.size() == 3 && !has_failed)
    orientations_[name] = std::move(letters);
}

bool Evenness::reports(const std::string& warning) { return !warning.ends_with("save all alike"); }

void Evenness::report(ProblemSink sink) const {
  for (const auto& [wanted, spacings] : spacings_) report_spacings(spacings, sink);
  if (!orientations_.empty()) report_orientations(orientations_, sink);
}

void Evenness::report_spacings(const Spacings& all, ProblemSink sink) {
  const Values<std::vector<double>>& spacings = all.lengths;
  std::vector<double> median;
  for (size_t axis = 0; axis < spacings.begin()->second.size(); ++axis) {
    std::vector<double> steps;
    for (const auto& [name, spacing] : spacings) steps.push_back(spacing[axis]);
    std::ranges::sort(steps);
    median.push_back(steps[(steps.size() - 1) / 2]);
  }
  const auto departure = [&](const auto& entry) {
    double most = 0;
    for (size_t i = 0; i < median.size(); ++i) {
      if (entry.second[i] > 0 && median[i] > 0) most = std::max(most, std::abs(std::log(entry.second[i] / median[i])));
    }
    return most;
  };
  const auto odd = std::ranges::count_if(spacings, [&](const auto& one) { return departure(one) > kSpacingTolerance; });
  if (odd == 0) return;
  const auto& [name, farthest] = *std::ranges::max_element(spacings, {}, departure);
  sink(warning("spacing", name,
               fmt::format("spacing {} is the farthest from the median, from which {} of {} subjects differ; resample "
                           "all with spacing: {}{}",
                           spacing_text(farthest, all.letters), odd, spacings.size(), spacing_text(median, all.letters),
                           all.mixes_units ? " and unit: " + unit_name(all.unit) : "")));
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
