#include "formats/cf.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/element.h"
#include "formats/place.h"
#include "formats/text_fields.h"

namespace patchfeed::cf {
namespace {

// A gap or an uneven step moves all that follow, so a sample of the coordinates shows it.
constexpr int64_t kMostCoordinates = 1024;
// Those that tell two projections of one name apart.
constexpr std::string_view kParameters =
    "standard_parallel longitude_of_central_meridian longitude_of_projection_origin latitude_of_projection_origin "
    "straight_vertical_longitude_from_pole scale_factor_at_central_meridian scale_factor_at_projection_origin "
    "false_easting false_northing grid_north_pole_latitude grid_north_pole_longitude perspective_point_height";

std::optional<Scale> scale_in(const Attributes& attributes) {
  const Scale scale{attributes.number("scale_factor").value_or(1), attributes.number("add_offset").value_or(0)};
  if (scale.slope == 0 || !std::isfinite(scale.slope + scale.intercept)) return std::nullopt;
  return scale.slope == 1 && scale.intercept == 0 ? std::nullopt : std::optional(scale);
}

// Each once, and only those that the dtype holds. NaN comes first, since it has many bit patterns to find it by.
std::vector<long double> missing_in(const Attributes& attributes, const Encoding& encoding, DType declared) {
  std::vector<long double> all = attributes.numbers("_FillValue");
  std::ranges::copy(attributes.numbers("missing_value"), std::back_inserter(all));
  std::stable_partition(all.begin(), all.end(), [](long double value) { return std::isnan(value); });
  std::vector<long double> missing;
  std::vector<Element> elements;
  for (long double value : all) {
    if (declared != encoding.dtype && !element_of(value, encoding) && element_of(value, {declared})) {
      value -= std::copysign(std::ldexp(1.0L, static_cast<int>(8 * size_of(declared))), value);
    }
    const std::optional<Element> element = element_of(value, encoding);
    if (!element || std::ranges::count(elements, *element) > 0) continue;
    elements.push_back(*element);
    missing.push_back(value);
  }
  return missing;
}

void read_classes(const Attributes& attributes, ArrayInfo& info) {
  const std::vector<long double> values = attributes.numbers("flag_values");
  const std::string meanings = attributes.text("flag_meanings");
  const std::vector<std::string_view> names = words(meanings);
  for (size_t i = 0; names.size() == values.size() && i < names.size(); ++i) {
    if (element_of(values[i], {DType::kInt64})) info.class_names[static_cast<int64_t>(values[i])] = names[i];
  }
}

struct Coordinate {
  AxisPlace place;
  bool is_on_earth = false;
};

bool is_one_of(std::string_view word, std::string_view choices) { return std::ranges::count(words(choices), word) > 0; }

// Sets the axis's kind where the attributes tell it.
Coordinate identify(const Attributes& attributes, NamedAxis& axis) {
  const std::string units = lowercase(attributes.text("units"));
  const std::string standard = attributes.text("standard_name");
  const std::string letter = lowercase(attributes.text("axis"));
  const bool is_east = (units.starts_with("degree") && (units.ends_with("east") || units.ends_with("_e"))) ||
                       is_one_of(standard, "longitude grid_longitude projection_x_coordinate");
  const bool is_north = (units.starts_with("degree") && (units.ends_with("north") || units.ends_with("_n"))) ||
                        is_one_of(standard, "latitude grid_latitude projection_y_coordinate");
  Coordinate coordinate{{.unit = unit_named(units)},
                        is_east || is_north || is_one_of(axis.name, "lon lat longitude latitude")};
  if (letter == "z" || !attributes.text("positive").empty()) coordinate.place.row = 2;
  if (is_north || letter == "y") coordinate.place.row = 1;
  if (is_east || letter == "x") coordinate.place.row = 0;
  if (coordinate.place.row >= 0) axis.kind = AxisKind::kSpace;
  if (letter == "t" || standard == "time" || units.find(" since ") != std::string::npos) axis.kind = AxisKind::kTime;
  // Levels of pressure, say, have no length.
  if (coordinate.place.row == 2 && !units.empty() && coordinate.place.unit == 0) coordinate.place.unit = -1;
  return coordinate;
}

// False if the coordinates are uneven.
bool measure(Variables& variables, int axis, int64_t length, const Scale& scale, AxisPlace& place) {
  std::vector<int64_t> positions;
  for (int64_t at = 0; at < length - 1; at += ceil_div(length, kMostCoordinates)) positions.push_back(at);
  positions.push_back(length - 1);
  std::vector<double> values = variables.coordinates(axis, positions);
  if (values.size() != positions.size()) return true;
  const bool is_single = std::ranges::all_of(values, [](double value) {
    return std::abs(value) <= std::numeric_limits<float>::max() && static_cast<float>(value) == value;
  });
  // Whole numbers are exact in any dtype, and other floats may have been rounded.
  const bool is_whole = std::ranges::all_of(values, [](double value) { return value == std::floor(value); });
  const double largest = std::max(std::abs(values.front()), std::abs(values.back()));
  const double rounding = is_single && !is_whole ? 2 * largest * std::numeric_limits<float>::epsilon() : 0;
  const double step = length > 1 ? (values.back() - values.front()) / static_cast<double>(length - 1) : 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const double error = std::abs(values[i] - values.front() - step * static_cast<double>(positions[i]));
    if (!(error <= 0.05 * std::abs(step) + rounding)) return false;
  }
  place.step = step * scale.slope;
  place.origin = values.front() * scale.slope + scale.intercept;
  return true;
}

// The code that closes the outermost bracket, as in ...,ID["EPSG",32633]] or ...,AUTHORITY["EPSG","32633"]].
std::optional<int> epsg_code_in(std::string_view wkt) {
  const size_t start = wkt.rfind("[\"EPSG\",");
  if (start == std::string_view::npos) return std::nullopt;
  const std::string_view before = wkt.substr(0, start);
  if (std::ranges::count(before, '[') - std::ranges::count(before, ']') != 1) return std::nullopt;
  const std::vector<std::string_view> items = words(wkt.substr(start), "[]\", ");
  return items.size() < 2 ? std::nullopt : parse_number<int>(items[1]);
}

// Of a projection's axes, which come last.
double unit_in(std::string_view wkt) {
  constexpr std::string_view kStart = "UNIT[\"";
  const size_t start = wkt.rfind(kStart);
  if (!wkt.starts_with("PROJ") || start == std::string_view::npos) return 0;
  wkt.remove_prefix(start + kStart.size());
  std::string name(wkt.substr(0, wkt.find('"')));
  std::ranges::replace(name, ' ', '_');
  return unit_named(name);
}

struct GridMapping {
  std::string crs;
  double unit = 0;
  std::vector<double> transform;  // GDAL's six numbers, or none
};

GridMapping read_grid_mapping(const Attributes& attributes) {
  std::string wkt = attributes.text("crs_wkt");
  if (wkt.empty()) wkt = attributes.text("spatial_ref");
  GridMapping mapping{wkt, unit_in(wkt)};
  const std::string stated = attributes.text("epsg_code");
  std::optional<int> code = parse_number<int>(stated.substr(stated.find(':') + 1));
  if (const auto number = attributes.number("epsg_code"); number > 0 && number < 1e6) code = static_cast<int>(*number);
  if (!code) code = epsg_code_in(wkt);
  if (code) mapping.crs = fmt::format("EPSG:{}", *code);
  // A latitude and longitude with no datum may be anybody's.
  const std::string projection = attributes.text("grid_mapping_name");
  if (mapping.crs.empty() && !projection.empty() && projection != "latitude_longitude") {
    mapping.crs = projection;
    for (const std::string_view name : words(kParameters)) {
      for (const long double value : attributes.numbers(std::string(name))) {
        mapping.crs += fmt::format(" {}={:.7g}", name, static_cast<double>(value));
      }
    }
  }
  const std::string transform = attributes.text("GeoTransform");
  for (const std::string_view word : words(transform)) {
    mapping.transform.push_back(parse_number<double>(word).value_or(std::numeric_limits<double>::quiet_NaN()));
  }
  if (mapping.transform.size() != 6) mapping.transform.clear();
  return mapping;
}

// For a raster that is rotated, or has no coordinate variables.
void place_by_transform(const GridMapping& mapping, ArrayInfo& info) {
  const std::vector<double>& t = mapping.transform;
  const std::vector<int> placed = info.placed_axes();
  if (t.empty() || placed.size() < 2) return;
  const Affine affine{
      {{t[1], t[2], 0, t[0] + (t[1] + t[2]) / 2}, {t[4], t[5], 0, t[3] + (t[4] + t[5]) / 2}, {0, 0, 1, 0}}};
  if (!is_usable(affine)) return;
  info.affine = affine;
  info.unit = mapping.unit;
  info.spacing.assign(info.shape.rank(), 0);
  info.spacing[placed[0]] = std::sqrt(t[1] * t[1] + t[4] * t[4]);
  info.spacing[placed[1]] = std::sqrt(t[2] * t[2] + t[5] * t[5]);
}

struct Coordinates {
  std::vector<AxisPlace> places;
  bool is_on_earth = false;
  bool is_even = true;  // on all but a vertical axis
};

Coordinates read_coordinates(Variables& variables, ArrayInfo& info) {
  Coordinates all{std::vector<AxisPlace>(info.shape.rank())};
  for (int axis = 0; axis < info.shape.rank(); ++axis) {
    NamedAxis& named = info.axes[axis];
    const auto attributes = named.kind == AxisKind::kChannel ? nullptr : variables.coordinate_attributes(axis);
    if (!attributes) continue;
    Coordinate coordinate = identify(*attributes, named);
    if (named.kind != AxisKind::kSpace || coordinate.place.unit < 0) continue;
    all.is_on_earth |= coordinate.is_on_earth;
    if (measure(variables, axis, info.shape[axis], scale_in(*attributes).value_or(Scale{}), coordinate.place)) {
      all.places[axis] = coordinate.place;
    } else {
      info.notes.push_back(fmt::format("the coordinates of {} are uneven, so it has no spacing", named.name));
      all.is_even &= coordinate.place.row == 2 || named.name == "z" || named.name == "depth";
    }
  }
  return all;
}

}  // namespace

std::vector<long double> read_values(const Attributes& attributes, ArrayInfo& info) {
  Encoding& encoding = info.encoding;
  const DType declared = encoding.dtype;
  if (declared == DType::kBool) return {};
  const std::string is_unsigned = lowercase(attributes.text("_Unsigned"));
  if (kind_of(declared) != 'f' && (is_unsigned == "true" || is_unsigned == "false")) {
    encoding.dtype = dtype_of_kind(is_unsigned == "true" ? 'u' : 'i', size_of(declared)).value_or(declared);
  }
  encoding.scale = scale_in(attributes);
  if (encoding.value_dtype() != declared) info.declared_dtype = declared;
  read_classes(attributes, info);
  std::vector<long double> missing = missing_in(attributes, encoding, declared);
  if (missing.empty()) return {};
  info.nodata = missing.front();
  info.shows_nodata_as_nan = kind_of(encoding.value_dtype()) == 'f';
  missing.erase(missing.begin());
  return missing;
}

void read_place(const Attributes& attributes, Variables& variables, ArrayInfo& info) {
  if (info.axes.empty() || Box::whole(info.shape).empty()) return;
  Coordinates coordinates = read_coordinates(variables, info);
  // Its long form is "crs: x y".
  const std::string names = attributes.text("grid_mapping");
  const std::string name(trim(std::string_view(names).substr(0, names.find(':'))));
  const auto described = name.empty() ? nullptr : variables.attributes_of(name);
  const GridMapping mapping = described ? read_grid_mapping(*described) : GridMapping{};
  for (AxisPlace& place : coordinates.places) {
    if (place.unit == 0) place.unit = mapping.unit;
  }
  const bool is_on_map = coordinates.is_on_earth || described;
  if (std::ranges::any_of(coordinates.places, [](const AxisPlace& place) { return place.step != 0; })) {
    // Degrees have no unit of length, and must not take that of a depth.
    const auto is_in_degrees = [](const AxisPlace& place) { return place.step != 0 && place.unit == 0; };
    if (is_on_map && std::ranges::any_of(coordinates.places, is_in_degrees)) {
      for (AxisPlace& place : coordinates.places) place.unit = 0;
    }
    (coordinates.is_even ? set_place : set_spacing)(info, coordinates.places);
  } else if (coordinates.is_even) {
    place_by_transform(mapping, info);
  }
  if (!is_on_map) return;
  info.frame = Frame::kMap;
  info.crs = mapping.crs;
}

}  // namespace patchfeed::cf
