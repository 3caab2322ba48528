#pragma once

#include <vector>

#include "base/description.h"

namespace patchfeed {

// Where an array lies in the world: what a written array inherits from the one that it derives from.
struct Geometry {
  std::vector<double> spacing;  // empty, or one for each spatial axis, 0 where unknown
  // NIfTI's codes for the unit of length and for the affine's frame; 0 if unknown.
  static constexpr int kMicrometres = 3;
  int units = 0;
  int frame = 0;
  std::vector<double> affine;  // empty, or an Affine's 12 numbers by rows
  GeoTags geotags;
};

}  // namespace patchfeed
