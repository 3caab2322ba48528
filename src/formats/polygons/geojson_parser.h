#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/polygons/outlines.h"
#include "formats/unpacker.h"

namespace patchfeed {

// What a GeoJSON file says beside its shapes.
struct GeoJsonFacts {
  std::string crs;                   // as the file names it; or empty
  std::vector<std::string> classes;  // in the order of the layers, or of the values
  bool are_numbers = false;          // the classes are whole numbers, and are drawn as those, in one layer
  bool is_from_qupath = false;
  uint32_t highest_value = 0;
  int32_t highest_plane = 0;

  static GeoJsonFacts of(const Outlines& outlines);
};

// Writes the file's polygons as Outlines. Their classes come from `property`, or if that is empty from the usual ones.
// Throws kData or kResources.
void parse_geojson(Budget& budget, const std::shared_ptr<const File>& file, Packing packing,
                   const std::string& property, DerivedBytes::Room room);

}  // namespace patchfeed
