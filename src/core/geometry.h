#pragma once

#include <map>
#include <string>
#include <vector>

namespace patchfeed {

// GeoTIFF's tags, by number.
struct GeoTags {
  std::map<int, std::vector<double>> numbers;
  std::string ascii;
};

// Where an array lies in the world: what a written array inherits from the one that it derives from.
struct Geometry {
  std::vector<double> spacing;  // empty, or one for each spatial axis, 0 where unknown
  bool in_micrometres = false;
  std::vector<double> affine;  // empty, or an Affine's 12 numbers by rows
  GeoTags geotags;
};

}  // namespace patchfeed
