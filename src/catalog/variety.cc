#include "catalog/variety.h"

#include <cmath>

#include "base/error.h"
#include "catalog/site.h"
#include "catalog/viewpoint.h"

namespace patchfeed {

double served_length(const CatalogSpec& spec, const Subject& subject, int axis) {
  if ((subject.time_axes >> static_cast<unsigned>(axis) & 1U) != 0) return 0;
  const SourceArray& reference = reference_of(spec, subject);
  if (reference.volume().info().frame != Frame::kMap || subject.unit > 0) return subject.voxel[axis];
  // Subject::voxel has degrees of longitude narrowed by latitude.
  const int before = spec.transpose.empty() ? axis : spec.transpose[axis];
  const size_t entry =
      spec.spacing_axes.empty() ? before : spec.spacing_axes.find(oriented_letters(subject, spec)[before]);
  if (entry < spec.spacing.size() && spec.spacing[entry] > 0) return spec.spacing[entry];
  return voxel_lengths(reference, spec.sources[reference_source(spec.sources)], spec)[subject.grid.source_axis[axis]];
}

std::string served_orientation(const CatalogSpec& spec, const Subject& subject) {
  const SourceArray& reference = reference_of(spec, subject);
  const std::optional<Site> site = site_in_header(reference, reference.volume().info().affine);
  if (!spec.orientation.empty() || !site) return "";
  return orientation_of(site->affine).substr(0, site->voxel_volume().second);
}

void Variety::add_units(const Subject& subject) {
  const auto states_spacing = [](const SourceSpec& source) { return !source.spacing.empty(); };
  const bool gives_length = !spec_.spacing.empty() || std::ranges::any_of(spec_.sources, states_spacing);
  const auto add = [&](const SourceArray& array) {
    const double unit = array.volume().info().unit;
    if (unit_ == 0 && unit > 0) std::tie(unit_, unit_source_) = std::pair(unit, array.volume().name());
    if (unit == 0 || std::abs(unit / unit_ - 1) < 1e-9 || !gives_length || spec_.unit > 0) return;
    fail(ErrorCode::kData,
         "{}: is in {}, but {} is in {}; say what the spec's lengths are in with unit: nm, um, mm or m",
         array.volume().name(), unit_name(unit), unit_source_, unit_name(unit_));
  };
  for (size_t i = 0; i < subject.sources.size(); ++i) {
    const SourceSpec& source = spec_.sources[i];
    if (source.is_companion || !source.spacing.empty()) continue;
    for (const SourceArray& array : subject.sources[i].arrays) {
      const ArrayInfo& info = array.volume().info();
      const bool is_heeded = info.affine && !info.is_placeholder && !source.is_aligned();
      if (is_heeded || &array == &reference_of(spec_, subject)) add(array);
    }
  }
}

double Variety::in_common_unit(const Length& length) const {
  return length.unit > 0 && unit_ > 0 ? length.value * length.unit / unit_ : length.value;
}

void Variety::add(const Subject& subject) {
  const std::string& name = reference_of(spec_, subject).volume().name();
  for (int axis = 0; axis < subject.shape.rank(); ++axis) {
    const Length length{served_length(spec_, subject, axis), subject.unit};
    if (length.value == 0) continue;
    if (shortest_[axis].value == 0 || in_common_unit(length) < in_common_unit(shortest_[axis]))
      shortest_[axis] = {length.value, length.unit, name};
    if (in_common_unit(length) > in_common_unit(longest_[axis])) longest_[axis] = {length.value, length.unit, name};
  }
  if (orientations_.size() == 2) return;
  std::string letters = served_orientation(spec_, subject);
  if (!letters.empty() && (orientations_.empty() || orientations_.front().first != letters))
    orientations_.emplace_back(std::move(letters), name);
}

std::vector<std::string> Variety::warnings() const {
  std::vector<std::string> all;
  int widest = -1;
  double most = 1 + kSpacingTolerance;
  for (int axis = 0; axis < VoxelMap::kAxes; ++axis) {
    const double ratio =
        shortest_[axis].value == 0 ? 1 : in_common_unit(longest_[axis]) / in_common_unit(shortest_[axis]);
    if (ratio > most) std::tie(widest, most) = std::pair(axis, ratio);
  }
  const auto text = [](const Length& one) {
    return fmt::format("{:.4g}{} in {}", one.value, one.unit > 0 ? " " + unit_name(one.unit) : "", one.name);
  };
  if (widest >= 0) {
    all.push_back(fmt::format(
        "{}spacing, on axis {} from {} to {}; resample all with spacing, for which patchfeed check gives the median",
        kLead, widest, text(shortest_[widest]), text(longest_[widest])));
  }
  if (orientations_.size() == 2) {
    const auto& [usual, first] = orientations_[0];
    const auto& [odd, second] = orientations_[1];
    all.push_back(usual.size() == 3 && odd.size() == 3
                      ? fmt::format("{}orientation: {} is {}, and {} is {}; turn all alike with orientation: {}", kLead,
                                    first, usual, second, odd, usual)
                      : fmt::format("{}orientation: the axes of {} and {} point different ways; save all alike", kLead,
                                    first, second));
  }
  return all;
}

}  // namespace patchfeed
