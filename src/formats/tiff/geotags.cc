#include "formats/tiff/geotags.h"

#include <tiffio.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "base/digest.h"
#include "base/error.h"
#include "formats/text_fields.h"
#include "formats/tiff/epsg.h"

namespace patchfeed::tif {
namespace {

constexpr int kPixelScaleTag = 33550;
constexpr int kTiePointsTag = 33922;
constexpr int kTransformationTag = 34264;
constexpr int kKeyDirectoryTag = 34735;
constexpr int kDoublesTag = 34736;
constexpr int kAsciiTag = 34737;
// Larger tags are grids of tie points, which would not fit a message.
constexpr size_t kMaxValues = 4096;

enum Key {
  kModelType = 1024,
  kRasterType = 1025,
  kGeographicSystem = 2048,
  kDatum = 2050,
  kAngularUnit = 2054,
  kProjectedSystem = 3072,
  kProjectedCitation = 3073,
  kProjection = 3074,
  kLinearUnit = 3076,
  kLinearUnitSize = 3077,
  kVerticalSystem = 4096,
};
constexpr int kProjectedModel = 1;
constexpr int kGeographicModel = 2;
constexpr int kPixelIsPoint = 2;
constexpr int kUserDefined = 32767;

std::span<const double> values_of(const GeoTags& tags, int tag) {
  const auto found = tags.numbers.find(tag);
  return found == tags.numbers.end() ? std::span<const double>() : found->second;
}

class GeoKeys {
 public:
  explicit GeoKeys(const GeoTags& tags) {
    const std::span<const double> entries = values_of(tags, kKeyDirectoryTag);
    const std::span<const double> doubles = values_of(tags, kDoublesTag);
    for (size_t at = 4; at + 4 <= entries.size(); at += 4) {
      const auto key = static_cast<int>(entries[at]);
      const auto count = static_cast<size_t>(entries[at + 2]);
      const auto first = static_cast<size_t>(entries[at + 3]);
      if (entries[at + 1] == 0) numbers_[key] = entries.subspan(at + 3, 1);
      if (entries[at + 1] == kDoublesTag && count > 0 && first + count <= doubles.size()) {
        numbers_[key] = doubles.subspan(first, count);
      }
      if (entries[at + 1] == kAsciiTag && key == kProjectedCitation && first < tags.ascii.size()) {
        citation_ = std::string_view(tags.ascii).substr(first, count);
      }
    }
  }

  [[nodiscard]] double number(int key) const { return numbers_.contains(key) ? numbers_.at(key)[0] : 0; }
  // 0 unless the key names an entry of the registry.
  [[nodiscard]] int code(int key) const {
    return number(key) > 0 && number(key) < kUserDefined ? static_cast<int>(number(key)) : 0;
  }

  [[nodiscard]] bool is_geographic() const {
    return code(kModelType) == kGeographicModel ||
           (code(kModelType) != kProjectedModel && number(kProjectedSystem) == 0 && number(kGeographicSystem) != 0 &&
            citation_.empty());
  }

  [[nodiscard]] double unit() const {
    if (is_geographic()) return 0;
    if (number(kLinearUnit) == kUserDefined) return spacing_from(number(kLinearUnitSize));
    if (code(kLinearUnit) != 0) return epsg_unit(code(kLinearUnit));
    return code(kProjectedSystem) == 0 ? 0 : epsg_unit_of_system(code(kProjectedSystem));
  }

  [[nodiscard]] std::string crs() const {
    const int system = is_geographic() ? geographic_system() : projected_system();
    if (system != 0) return fmt::format("EPSG:{}", system);
    // Names are left out, since each writer has its own. Only ESRI's text stands in place of the keys.
    std::string definition(number(kProjection) == 0 ? citation_ : "");
    for (const auto& [key, values] : numbers_) {
      if (key < kGeographicSystem || key >= kVerticalSystem || is_implied(key)) continue;
      for (const double value : values) definition += value == 0 ? "" : fmt::format(" {}={:.10g}", key, value);
    }
    return definition.empty() ? "" : "custom:" + Digest().add(definition).hex().substr(0, 8);
  }

 private:
  [[nodiscard]] int geographic_system() const {
    // The registry numbers a datum's own system 2000 below it.
    const bool has_plain_datum = code(kDatum) >= 6001 && code(kDatum) < 7000 && number(kAngularUnit) == 9102;
    return code(kGeographicSystem) == 0 && has_plain_datum ? code(kDatum) - 2000 : code(kGeographicSystem);
  }

  [[nodiscard]] int projected_system() const {
    // A system with another unit than its own is another system.
    if (const int system = code(kProjectedSystem)) {
      return unit() == 0 || std::abs(unit() / epsg_unit_of_system(system) - 1) < 1e-9 ? system : 0;
    }
    // A UTM zone on WGS 84, spelled out.
    const int zone = code(kProjection) - 16000;
    const bool is_utm = zone > 0 && zone < 200 && zone % 100 >= 1 && zone % 100 <= 60;
    return is_utm && geographic_system() == 4326 && unit() == 1 ? 32600 + zone : 0;
  }

  // Writers differ in whether they repeat what a code already says.
  [[nodiscard]] bool is_implied(int key) const {
    return key < kProjectedSystem && key != kGeographicSystem && code(kGeographicSystem) != 0;
  }

  std::map<int, std::span<const double>> numbers_;
  std::string_view citation_;
};

// Where a pixel's corner is in the tags' own raster coordinates, less its index.
double corner_of(const GeoTags& tags) { return GeoKeys(tags).code(kRasterType) == kPixelIsPoint ? -0.5 : 0; }

bool has_scale(const GeoTags& tags) {
  const std::span<const double> scale = values_of(tags, kPixelScaleTag);
  return scale.size() >= 2 && scale[0] != 0 && scale[1] != 0;
}

// From raster coordinates (column, row, 1) to x and y.
using RasterMap = std::array<std::array<double, 3>, 2>;

std::optional<RasterMap> raster_map(const GeoTags& tags) {
  const std::span<const double> tie = values_of(tags, kTiePointsTag);
  if (has_scale(tags) && tie.size() >= 6) {
    // GDAL takes rows to run south even where the scale's sign says otherwise.
    const double across = values_of(tags, kPixelScaleTag)[0];
    const double down = -std::abs(values_of(tags, kPixelScaleTag)[1]);
    return RasterMap{{{across, 0, tie[3] - tie[0] * across}, {0, down, tie[4] - tie[1] * down}}};
  }
  const std::span<const double> matrix = values_of(tags, kTransformationTag);
  if (matrix.size() != 16 || !std::isnormal(matrix[0] * matrix[5] - matrix[1] * matrix[4])) return std::nullopt;
  return RasterMap{{{matrix[0], matrix[1], matrix[3]}, {matrix[4], matrix[5], matrix[7]}}};
}

// libtiff writes only tags that it has been told of.
bool declare(TIFF* handle, int tag, TIFFDataType type) {
  static std::array<char, 8> name{"GeoTIFF"};
  const TIFFFieldInfo field{static_cast<uint32_t>(tag),
                            TIFF_VARIABLE,
                            TIFF_VARIABLE,
                            type,
                            FIELD_CUSTOM,
                            1,
                            static_cast<unsigned char>(type != TIFF_ASCII),
                            name.data()};
  return TIFFMergeFieldInfo(handle, &field, 1) == 0;
}

}  // namespace

GeoTags read_geotags(const TiffFile& tiff) {
  GeoTags tags{.ascii = std::string(tiff.text_tag(kAsciiTag).substr(0, kMaxValues))};
  const auto keep = [&](int tag, auto values) {
    if (values.empty() || values.size() > kMaxValues) return;
    if (std::ranges::all_of(values, [](double value) { return std::isfinite(value); }))
      tags.numbers[tag].assign(values.begin(), values.end());
  };
  for (const int tag : {kPixelScaleTag, kTiePointsTag, kTransformationTag, kDoublesTag})
    keep(tag, tiff.doubles_tag(tag));
  keep(kKeyDirectoryTag, tiff.shorts_tag(kKeyDirectoryTag));
  return tags;
}

GeoTags overview_geotags(GeoTags tags, double across, double down) {
  if (across == 1 && down == 1) return tags;
  const double corner = corner_of(tags);
  const std::array factors{across, down};
  if (const std::optional<RasterMap> map = raster_map(tags);
      map && has_scale(tags) && values_of(tags, kTiePointsTag).size() >= 6) {
    // Many readers expect the one tie point at the first pixel.
    std::vector<double>& tie = tags.numbers[kTiePointsTag];
    tie.resize(6);
    for (size_t axis = 0; axis < 2; ++axis) {
      tie[axis] = 0;
      tie[3 + axis] = (*map)[axis][2] + (*map)[axis][axis] * corner * (1 - factors[axis]);
    }
  } else if (tags.numbers.contains(kTiePointsTag)) {
    std::vector<double>& ties = tags.numbers[kTiePointsTag];
    for (size_t i = 0; i < ties.size(); ++i) {
      if (i % 6 < 2) ties[i] = (ties[i] - corner) / factors[i % 6] + corner;
    }
  }
  for (size_t axis = 0; axis < 2; ++axis) {
    if (has_scale(tags)) tags.numbers[kPixelScaleTag][axis] *= factors[axis];
    for (size_t row = 0; row < 3 && values_of(tags, kTransformationTag).size() == 16; ++row) {
      double* cells = &tags.numbers[kTransformationTag][4 * row];
      cells[3] += cells[axis] * corner * (1 - factors[axis]);
      cells[axis] *= factors[axis];
    }
  }
  return tags;
}

GeoPlace place_of(const GeoTags& tags) {
  const GeoKeys keys(tags);
  GeoPlace place{.unit = keys.unit()};
  const std::optional<RasterMap> map = raster_map(tags);
  if (!map) {
    // With ground control points alone, the system is theirs and not the grid's.
    if (!has_scale(tags)) return {};
    const std::span<const double> scale = values_of(tags, kPixelScaleTag);
    place.steps = {spacing_from(scale[0]), spacing_from(scale[1])};
    return place;
  }
  const double middle = corner_of(tags) + 0.5;
  Affine affine{{{}, {}, {0, 0, 1, 0}}};
  for (size_t axis = 0; axis < 2; ++axis) {
    const auto [across, down, shift] = (*map)[axis];
    affine[axis] = {across, down, 0, shift + (across + down) * middle};
    place.steps[axis] = spacing_from(std::hypot((*map)[0][axis], (*map)[1][axis]));
  }
  if (std::isfinite(affine[0][3] + affine[1][3])) place.affine = affine;
  place.crs = keys.crs();
  return place;
}

bool write_geotags(tiff* handle, const GeoTags& tags) {
  for (const auto& [tag, values] : tags.numbers) {
    const bool is_keys = tag == kKeyDirectoryTag;
    const std::vector<uint16_t> keys(values.begin(), is_keys ? values.end() : values.begin());
    const void* data = is_keys ? static_cast<const void*>(keys.data()) : values.data();
    if (!declare(handle, tag, is_keys ? TIFF_SHORT : TIFF_DOUBLE) ||
        TIFFSetField(handle, tag, static_cast<int>(values.size()), data) == 0) {
      return false;
    }
  }
  return tags.ascii.empty() ||
         (declare(handle, kAsciiTag, TIFF_ASCII) && TIFFSetField(handle, kAsciiTag, tags.ascii.c_str()) != 0);
}

}  // namespace patchfeed::tif
