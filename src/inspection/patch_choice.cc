#include "inspection/patch_choice.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "inspection/evenness.h"

namespace patchfeed {
namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

// The spec's unit, in metres, that is nearest to the subjects' usual one; 0 if none has a unit.
double usual_unit(const std::vector<TriedSubject>& subjects) {
  std::vector<double> units;
  for (const TriedSubject& subject : subjects) {
    if (subject.unit > 0) units.push_back(subject.unit);
  }
  if (units.empty()) return 0;
  const double usual = median(units);
  return std::ranges::min(std::array{1e-9, 1e-6, 1e-3, 1.0}, {},
                          [&](double unit) { return std::abs(std::log(unit / usual)); });
}

// Lengths that a network can halve a few times, cut down to about equal extents in the world.
void trim_patch(PatchChoice& choice) {
  Coords& patch = choice.patch;
  const auto step = [](int64_t length) { return length > 32 ? 16 : length > 8 ? 8 : 1; };
  const bool is_volume = std::ranges::count_if(patch, [](int64_t length) { return length > 1; }) > 2;
  const int64_t most_voxels = is_volume ? 128 * 128 * 128 : 512 * 512;
  for (int axis = 0; axis < patch.rank(); ++axis) {
    patch[axis] = std::min(patch[axis] / step(patch[axis]) * step(patch[axis]), int64_t{4096});
  }
  const auto extent = [&](int axis) {
    return patch[axis] == 1 ? 0
                            : static_cast<double>(patch[axis]) * (choice.spacing.empty() ? 1 : choice.spacing[axis]);
  };
  while (patch.product() > most_voxels) {
    int longest = 0;
    for (int axis = 1; axis < patch.rank(); ++axis) longest = extent(axis) > extent(longest) ? axis : longest;
    patch[longest] -= step(patch[longest]);
  }
}

}  // namespace

PatchChoice choose_patch(const std::vector<TriedSubject>& subjects) {
  const int rank = subjects.front().shape.rank();
  const double unit = usual_unit(subjects);
  PatchChoice choice{.unit = unit > 0 ? unit_name(unit) : "", .time_axes = subjects.front().time_axes};
  // A flat image's thickness is no reason to resample it, and resampling would give it more slices.
  const auto keeps = [&](int axis) {
    return (choice.time_axes >> axis & 1U) != 0 ||
           std::ranges::all_of(subjects, [&](const TriedSubject& subject) { return subject.shape[axis] == 1; });
  };
  bool has_spacing = std::ranges::none_of(subjects, &TriedSubject::is_in_degrees);
  for (int axis = 0; axis < rank; ++axis) {
    has_spacing &=
        keeps(axis) || std::ranges::all_of(subjects, [&](const TriedSubject& one) { return one.voxel[axis] > 0; });
  }
  for (int axis = 0; axis < rank; ++axis) {
    std::vector<double> lengths;
    std::vector<double> steps;
    for (const TriedSubject& subject : subjects) {
      lengths.push_back((choice.time_axes >> axis & 1U) != 0 ? 1 : static_cast<double>(subject.shape[axis]));
      steps.push_back(subject.voxel[axis] * (subject.unit > 0 ? subject.unit / unit : 1));
    }
    const double usual = has_spacing && !keeps(axis) ? median(steps) : 0;
    if (has_spacing) choice.spacing.push_back(usual);
    for (size_t i = 0; i < subjects.size() && usual > 0; ++i) {
      choice.spacing_differs |= std::abs(std::log(steps[i] / usual)) > kSpacingTolerance;
      lengths[i] = std::clamp(std::round(lengths[i] * steps[i] / usual), 1.0, 1e12);
    }
    const double length = median(lengths);
    choice.median_shape.push_back(std::llround(length));
    // All subjects hold the patch, unless that would halve it for the sake of a few.
    const double least = std::ranges::min(lengths);
    choice.patch.push_back(std::llround(least >= length / 2 ? least : length));
  }
  trim_patch(choice);
  return choice;
}

}  // namespace patchfeed
