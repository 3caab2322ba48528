#pragma once

#include <cmath>

#include "base/geometry.h"
#include "formats/volume.h"

namespace patchfeed {

// What an array that is written from this one inherits, but for GeoTIFF's tags. `spacing` is for its spatial axes.
inline Geometry geometry_from(const ArrayInfo& info, std::vector<double> spacing) {
  Geometry geometry{.spacing = std::move(spacing), .units = info.nifti_units, .frame = info.nifti_frame};
  if (info.format == "HDF5" && !info.spacing.empty()) geometry.units = Geometry::kMicrometres;
  if (!info.affine) return geometry;
  for (const auto& row : *info.affine) geometry.affine.insert(geometry.affine.end(), row.begin(), row.end());
  if (!std::ranges::all_of(geometry.affine, [](double value) { return std::isfinite(value); })) geometry.affine.clear();
  return geometry;
}

}  // namespace patchfeed
