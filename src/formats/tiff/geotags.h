#pragma once

#include <array>
#include <optional>
#include <string>

#include "base/description.h"
#include "formats/tiff/tiff_file.h"

namespace patchfeed::tif {

// Those of the current directory.
GeoTags read_geotags(const TiffFile& tiff);
// For a copy of the image whose pixels are so many times as wide and as high, from the same corner.
GeoTags overview_geotags(GeoTags tags, double across, double down);

// Where the tags put an image, as GDAL reads them.
struct GeoPlace {
  std::array<double, 2> steps{};  // of columns and rows; 0 if unknown
  std::optional<Affine> affine;
  std::string crs;
  double unit = 0;  // 0 for angles
};
GeoPlace place_of(const GeoTags& tags);

// Into the current directory. False if libtiff refuses.
bool write_geotags(tiff* handle, const GeoTags& tags);

}  // namespace patchfeed::tif
