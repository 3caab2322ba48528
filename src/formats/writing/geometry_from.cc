#include "formats/writing/geometry_from.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace patchfeed {
namespace {

void zero_unless_finite(std::span<double> values) {
  std::ranges::replace_if(
      values, [](double value) { return !std::isfinite(value); }, 0);
}

// None if it is not finite, or has no extent on some axis.
std::optional<Affine> with_columns(const std::optional<Affine>& affine, const std::vector<size_t>& columns) {
  if (!affine) return std::nullopt;
  Affine result = *affine;
  for (size_t row = 0; row < 3; ++row) {
    for (size_t column = 0; column < columns.size(); ++column) result[row][column] = (*affine)[row][columns[column]];
    if (!std::ranges::all_of(result[row], [](double value) { return std::isfinite(value); })) return std::nullopt;
  }
  if (step_of(result, 0) == 0) return std::nullopt;
  return result;
}

// A plain stack of pages names only y and x, and is a volume all the same.
void take_unknown_axes_as_space(Geometry& geometry) {
  for (int axis = static_cast<int>(geometry.axes.size()) - 1; axis >= 0; --axis) {
    const std::vector<int> space = geometry.axes_of(AxisKind::kSpace);
    if (space.size() == 3) return;
    AxisKind& kind = geometry.axes[axis].kind;
    if (kind == AxisKind::kUnknown && (space.empty() || axis < space[0])) kind = AxisKind::kSpace;
  }
}

}  // namespace

Geometry geometry_from(const ArrayInfo& info, const Coords& kept_axes) {
  Geometry geometry{.unit = info.unit, .frame = info.frame, .crs = info.crs, .geotags = info.geotags};
  const std::vector<int> placed = info.placed_axes();
  for (const int64_t axis : kept_axes) {
    NamedAxis& named = geometry.axes.emplace_back(info.axes.empty() ? NamedAxis() : info.axes[axis]);
    if (named.kind == AxisKind::kSpace) named.kind = AxisKind::kUnknown;
    if (std::ranges::count(placed, axis) > 0) named.kind = AxisKind::kSpace;
    if (axis == info.channel_axis) named.kind = AxisKind::kChannel;
    geometry.spacing.push_back(info.spacing.empty() ? 0 : info.spacing[axis]);
  }
  zero_unless_finite(geometry.spacing);

  // The columns of axes that are left out go last.
  std::vector<size_t> columns;
  for (const bool is_kept : {true, false}) {
    for (size_t column = 0; column < placed.size(); ++column) {
      if ((std::ranges::count(kept_axes, placed[column]) > 0) == is_kept) columns.push_back(column);
    }
  }
  geometry.affine = with_columns(info.affine, columns);
  geometry.other_affine = with_columns(info.other_affine, columns);
  // ITK and the tools on it name no unit, and mean millimetres.
  if (info.frame == Frame::kPatient && info.unit == 0 && geometry.affine && !info.is_placeholder)
    geometry.unit = unit_named("mm");
  if (info.nifti && std::ranges::is_sorted(columns)) {
    NiftiForms& forms = geometry.nifti.emplace(*info.nifti);
    zero_unless_finite(forms.pixdim);
    zero_unless_finite(forms.quaternion);
    for (auto& row : forms.sform) zero_unless_finite(row);
  }
  if (info.frame != Frame::kMap && (!geometry.affine || geometry.axes_of(AxisKind::kSpace).size() == placed.size()))
    take_unknown_axes_as_space(geometry);
  return geometry;
}

Geometry geometry_from(const ArrayInfo& info) {
  Coords all;
  for (int axis = 0; axis < info.shape.rank(); ++axis) all.push_back(axis);
  return geometry_from(info, all);
}

Affine affine_as_in_itk(const Geometry& geometry) {
  if (geometry.frame != Frame::kPatient) return geometry.affine_or_spacing();
  const Geometry scaled = geometry.in_unit(unit_named("mm"));
  Affine affine = scaled.affine_or_spacing();
  if (!scaled.affine) return affine;
  if (scaled.nifti) {
    // Of a NIfTI's two forms ITK prefers the sform only if that is the scanner's, and it takes lengths from pixdim.
    if (scaled.other_affine && scaled.nifti->sform_code != 1) affine = *scaled.other_affine;
    const std::vector<int> space = scaled.axes_of(AxisKind::kSpace);
    for (size_t column = 0; column < space.size(); ++column) {
      const double factor = scaled.spacing[space[space.size() - 1 - column]] / step_of(affine, column);
      for (auto& row : affine) row[column] *= std::isnormal(factor) ? factor : 1;
    }
  }
  for (size_t row = 0; row < 2; ++row) {
    for (double& value : affine[row]) value = 0 - value;
  }
  return affine;
}

}  // namespace patchfeed
