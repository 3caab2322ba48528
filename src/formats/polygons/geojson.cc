#include "formats/polygons/geojson.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/polygons/geojson_parser.h"
#include "formats/polygons/outline_volume.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

constexpr std::string_view kLongitudeAndLatitude = "EPSG:4326";

// What drawing needs to know of a file.
struct Polygons {
  std::string name;
  std::string crs;  // as ArrayInfo has it
  bool is_from_qupath = false;
  int32_t highest_plane = 0;
  Bounds bounds;
};

bool matches(const Probe& probe) {
  std::string_view head = probe.head;
  if (head.starts_with("\xef\xbb\xbf")) head.remove_prefix(3);
  const size_t first = head.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos || (head[first] != '{' && head[first] != '[')) return false;
  // A file with no features may have nothing else to be known by.
  const auto has = [&](std::string_view word) { return head.find(word) != std::string_view::npos; };
  return has("\"Feature\"") || has("\"FeatureCollection\"") || has("\"coordinates\"") ||
         words(head, " \t\r\n[]").empty() || lowercase(probe.name.file).ends_with(".geojson");
}

// From a name such as urn:ogc:def:crs:EPSG::32633.
std::string crs_named(const std::string& text) {
  const std::string lower = lowercase(text);
  const std::string code = lower.substr(lower.find_last_of(":/") + 1);
  if (code == "crs84") return std::string(kLongitudeAndLatitude);
  return lower.find("epsg") != std::string::npos && parse_number<int>(code) ? "EPSG:" + code : text;
}

bool is_in_degrees(const Bounds& bounds) {
  return bounds.low.x >= -360 && bounds.high.x <= 360 && bounds.low.y >= -90 && bounds.high.y <= 90;
}

Projection from_map(const Polygons& file, const Volume& reference, const Affine& affine) {
  const std::string& theirs = reference.info().crs;
  const auto& [x, y, z] = affine;
  // The standard says that a file which names no system is in degrees, but many are in that of their raster.
  const bool are_both_degrees = is_in_degrees({{x[3], y[3]}, {x[3], y[3]}});
  const bool is_unnamed_degrees =
      file.crs.empty() && !file.bounds.empty() && is_in_degrees(file.bounds) && !are_both_degrees;
  if (is_unnamed_degrees || (!file.crs.empty() && !theirs.empty() && file.crs != theirs)) {
    const bool has_code = theirs.starts_with("EPSG:");
    fail(ErrorCode::kData, "{}: its coordinates are in {}, but {} is in {}; convert it with ogr2ogr -t_srs {} OUT IN",
         file.name, file.crs.empty() ? "degrees or pixels" : file.crs, reference.name(),
         has_code ? theirs : "another system", has_code ? theirs : "CRS");
  }
  const double area = x[0] * y[1] - x[1] * y[0];
  if (!std::isnormal(area))
    fail(ErrorCode::kData, "{}: its pixels have no area on the map; correct its header", reference.name());
  Projection projection{{y[1] / area, -x[1] / area, -y[0] / area, x[0] / area}};
  const std::array<double, 4>& m = projection.matrix;
  projection.slices = {{Projection::kEverySlice, 0, {-(m[0] * x[3] + m[1] * y[3]), -(m[2] * x[3] + m[3] * y[3])}}};
  return projection;
}

// Pixels are counted from the corner of the first.
Projection from_pixels(const Polygons& file, const Volume& reference, int64_t slices, PlanePoint size) {
  if (!file.crs.empty()) {
    fail(ErrorCode::kData, "{}: its coordinates are in {}, but {} has no place on a map; use a georeferenced image",
         file.name, file.crs, reference.name());
  }
  const auto& [low, high] = file.bounds;
  if (!file.bounds.empty() && (low.x >= size.x || low.y >= size.y || high.x <= 0 || high.y <= 0 ||
                               high.x > 2 * size.x || high.y > 2 * size.y || file.highest_plane >= slices)) {
    fail(ErrorCode::kData,
         "{}: its shapes, from ({:.0f}, {:.0f}) to ({:.0f}, {:.0f}) on planes up to {}, do not lie within the {:.0f} "
         "by {:.0f} "
         "pixels of {}; check that they were drawn on that image, at that level",
         file.name, low.x, low.y, high.x, high.y, file.highest_plane, size.x, size.y, reference.name());
  }
  constexpr PlanePoint kToMiddles{-0.5, -0.5};
  if (!file.is_from_qupath && file.highest_plane == 0) return {.slices = {{Projection::kEverySlice, 0, kToMiddles}}};
  Projection projection;
  for (int32_t plane = 0; plane <= file.highest_plane; ++plane) projection.slices.push_back({plane, plane, kToMiddles});
  return projection;
}

Projection project(const Polygons& file, const Volume& reference, const Coords& spatial_axes, ArrayInfo& info) {
  const ArrayInfo& other = reference.info();
  if (spatial_axes.rank() < 2)
    fail(ErrorCode::kData, "{}: {} has no plane to draw on; give fields a size of two axes", file.name,
         reference.name());
  info.spacing.resize(other.spacing.empty() ? 0 : info.shape.rank());
  info.axes.resize(other.axes.empty() ? 0 : info.shape.rank());
  int64_t slices = 1;
  for (int i = 0; i < spatial_axes.rank(); ++i) {
    const auto axis = static_cast<int>(spatial_axes[i]);
    add_axis(info.shape, other.shape[axis], file.name);
    if (!other.spacing.empty()) info.spacing.push_back(other.spacing[axis]);
    if (!other.axes.empty()) info.axes.push_back(other.axes[axis]);
    if (i + 2 < spatial_axes.rank()) slices *= other.shape[axis];
  }
  info.unit = other.unit;
  info.affine = other.affine;
  info.frame = other.frame;
  info.crs = other.crs;
  info.is_placeholder = other.is_placeholder;
  if (other.frame == Frame::kMap && other.affine && !file.is_from_qupath)
    return from_map(file, reference, *other.affine);
  const int y = info.shape.rank() - 2;
  return from_pixels(file, reference, slices,
                     {static_cast<double>(info.shape[y + 1]), static_cast<double>(info.shape[y])});
}

std::unique_ptr<Volume> open(const Probe& probe) {
  const std::string property = probe.name.inner.empty() ? "" : probe.name.inner.substr(1);
  const auto outlines = std::make_shared<const DerivedBytes>(
      probe.storage, Digest().add("GeoJSON 1").add(probe.file->version()).add(property), probe.file,
      [&budget = probe.storage.budget, file = probe.file, packing = probe.packing, property](DerivedBytes::Room room) {
        parse_geojson(budget, file, packing, property, room);
      });
  const DerivedBytes::Held held = outlines->get();
  const Outlines parsed(held.bytes);
  const GeoJsonFacts facts = GeoJsonFacts::of(parsed);
  ArrayInfo info{.format = "GeoJSON", .held_bytes = int64_t{32} * facts.highest_plane};
  if (facts.are_numbers) {
    info.encoding.dtype = facts.highest_value > UINT16_MAX  ? DType::kUInt32
                          : facts.highest_value > UINT8_MAX ? DType::kUInt16
                                                            : DType::kUInt8;
    for (const std::string& name : facts.classes) info.class_names[parse_number<uint32_t>(name).value_or(0)] = name;
  } else {
    name_layers(info, facts.classes);
  }
  const Polygons file{probe.name.text(), crs_named(facts.crs), facts.is_from_qupath, facts.highest_plane,
                      parsed.bounds()};
  return make_outline_volume(file.name, std::move(info), 2, outlines,
                             [file](const Volume& reference, const Coords& spatial_axes, ArrayInfo& drawn) {
                               return project(file, reference, spatial_axes, drawn);
                             });
}

}  // namespace

const Format kGeoJsonFormat{"GeoJSON", matches, open, [](const Probe&) { return std::vector<std::string>{""}; },
                            [](const Probe&) { return std::optional<std::string>(""); }};

}  // namespace patchfeed
