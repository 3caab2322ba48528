#include "formats/tiff/output_geotags.h"

#include <cmath>

#include "base/number.h"

namespace patchfeed::tif {
namespace {

constexpr int kScaleTag = 33550, kTiePointTag = 33922, kMatrixTag = 34264, kKeysTag = 34735, kAsciiTag = 34737;
constexpr int kModelKey = 1024, kRasterKey = 1025, kGeographicKey = 2048, kProjectedKey = 3072, kCitationKey = 3073;
constexpr int kPixelIsPoint = 2;
constexpr int kUserDefined = 32767;

std::vector<double> numbers_in(const GeoTags& tags, int tag) {
  const auto found = tags.numbers.find(tag);
  return found == tags.numbers.end() ? std::vector<double>() : found->second;
}

bool pixel_is_point(const GeoTags& tags) {
  const std::vector<double> keys = numbers_in(tags, kKeysTag);
  for (size_t i = 4; i + 3 < keys.size(); i += 4) {
    if (keys[i] == kRasterKey) return keys[i + 3] == kPixelIsPoint;
  }
  return false;
}

void add_keys(const Geometry& geometry, GeoTags& tags) {
  const std::string& crs = geometry.crs;
  const int code = crs.starts_with("EPSG:") ? parse_number<int>(crs.substr(5)).value_or(0) : 0;
  const double number = code;
  std::vector<double> keys{1, 1, 0, 3, kModelKey, 0, 1, kUserDefined, kRasterKey, 0, 1, 1};
  if (code > 0 && code < kUserDefined) {
    // Degrees are no unit of length, and EPSG numbers most systems in degrees from 4000.
    const bool is_geographic = geometry.unit == 0 && code >= 4000 && code < 5000;
    keys[7] = is_geographic ? 2 : 1;
    keys.insert(keys.end(), {static_cast<double>(is_geographic ? kGeographicKey : kProjectedKey), 0, 1, number});
  } else if (crs.ends_with(']')) {
    // GDAL and ArcGIS read well-known text from this citation.
    tags.ascii = "ESRI PE String = " + crs + "|";
    keys.insert(keys.end(), {kCitationKey, kAsciiTag, static_cast<double>(tags.ascii.size()), 0});
  } else {
    return;
  }
  tags.numbers[kKeysTag] = keys;
}

bool is_near(const std::vector<double>& ours, const std::vector<double>& theirs) {
  return std::ranges::equal(ours, theirs,
                            [](double a, double b) { return std::abs(a - b) <= 1e-12 * std::max(1.0, std::abs(a)); });
}

}  // namespace

GeoTags geotags_for(const Geometry& geometry) {
  GeoTags tags = geometry.geotags;
  if (geometry.frame != Frame::kMap || !geometry.affine) return tags;
  if (!tags.numbers.contains(kKeysTag)) add_keys(geometry, tags);
  // The tags count from a pixel's corner, and the affine from its middle.
  const auto& [x, y, z] = *geometry.affine;
  const double shift = pixel_is_point(tags) ? 0 : 0.5;
  const double left = x[3] - shift * (x[0] + x[1]);
  const double top = y[3] - shift * (y[0] + y[1]);
  std::map<int, std::vector<double>> place{
      {kMatrixTag, {x[0], x[1], 0, left, y[0], y[1], 0, top, 0, 0, 0, 0, 0, 0, 0, 1}}};
  if (x[1] == 0 && y[0] == 0 && x[0] > 0 && y[1] < 0)
    place = {{kScaleTag, {x[0], -y[1], 0}}, {kTiePointTag, {0, 0, 0, left, top, 0}}};
  // Keeping the source's own numbers spares them a rounding.
  for (const int tag : {kScaleTag, kTiePointTag, kMatrixTag}) {
    if (!place.contains(tag)) {
      tags.numbers.erase(tag);
    } else if (!is_near(place[tag], numbers_in(tags, tag))) {
      tags.numbers[tag] = place[tag];
    }
  }
  return tags;
}

}  // namespace patchfeed::tif
