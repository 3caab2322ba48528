#include "formats/zarr/writer/zarr_layout.h"

#include <bit>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/dtype.h"
#include "base/error.h"
#include "base/url.h"
#include "formats/attributes.h"
#include "formats/text_fields.h"
#include "formats/writing/dense_writer.h"
#include "formats/zarr/complete.h"
#include "formats/zarr/ome.h"
#include "formats/zarr/writer/zarr_codec.h"
#include "formats/zarr/writer/zarr_folder.h"
#include "store/remote/signing.h"

namespace patchfeed {
namespace {

using Json = nlohmann::json;

bool is_in_v2(const ZarrFolder& folder) { return std::ranges::count(folder.names(), "zarr.json") == 0; }

// Null if there is nothing at the JSON pointer.
Json at(const Json& json, const std::string& pointer) {
  return json.contains(Json::json_pointer(pointer)) ? json.at(Json::json_pointer(pointer)) : Json();
}

double number_at(const Json& json, const std::string& pointer, double otherwise) {
  return at(json, pointer).is_number() ? at(json, pointer).get<double>() : otherwise;
}

void read_time(const Json& multiscale, ZarrLayout& layout) {
  // Time comes first, and a translation after its scale.
  if (at(multiscale, "/axes/0/type") != "time") return;
  if (const Json unit = at(multiscale, "/axes/0/unit"); unit.is_string()) layout.time_unit = unit.get<std::string>();
  layout.first_time = number_at(multiscale, "/datasets/0/coordinateTransformations/1/translation/0", 0) *
                          number_at(multiscale, "/coordinateTransformations/0/scale/0", 1) +
                      number_at(multiscale, "/coordinateTransformations/1/translation/0", 0);
}

// One axis of one of an image's levels.
struct LevelAxis {
  double length = 0;
  double scale = 0;
  double translation = 0;
};

// The axes of space are an image's last, so these come last axis first. Empty if the level cannot be read.
std::vector<LevelAxis> axes_of_level(const ZarrFolder& image, bool is_v2, const Json& dataset) {
  const std::string name = zarr::path_of(dataset);
  if (name.empty()) return {};
  const Json shape = at(image.document(name + (is_v2 ? "/.zarray" : "/zarr.json")), "/shape");
  std::vector<LevelAxis> axes;
  for (size_t axis = shape.is_array() ? shape.size() : 0; axis-- > 0;) {
    axes.push_back({number_at(shape, fmt::format("/{}", axis), 0),
                    number_at(dataset, fmt::format("/coordinateTransformations/0/scale/{}", axis), 0),
                    number_at(dataset, fmt::format("/coordinateTransformations/1/translation/{}", axis), 0)});
    if (!(axes.back().length >= 1 && axes.back().length < 0x1p53)) return {};
  }
  return axes;
}

void follow_axis(const LevelAxis& first, const LevelAxis& own, int axis, ZarrLayout::CoarserLevel& level) {
  // Where the scales do not fit the shapes, the shapes count.
  const double stated = own.scale / first.scale;
  const double factor =
      std::max(1.0, std::abs(first.length / stated - own.length) <= 1 ? stated : first.length / own.length);
  const double offset = (own.translation - first.translation) / first.scale;
  const auto length = static_cast<double>(level.shape[axis]);
  level.shape[axis] =
      static_cast<int64_t>(length == first.length ? std::min(length, own.length) : std::ceil(length / factor));
  level.factors[axis] = factor;
  level.offsets[axis] = std::isfinite(offset) ? offset : 0;
}

void read_levels(const ZarrFolder& image, const Json& multiscale, const WriterSpec& spec, ZarrLayout& layout) {
  constexpr int kMaxLevels = 32;
  const std::vector<int> space = spec.geometry.axes_of(AxisKind::kSpace);
  const std::vector<LevelAxis> first = axes_of_level(image, layout.is_v2, at(multiscale, "/datasets/0"));
  for (int number = 1; number < kMaxLevels; ++number) {
    const std::vector<LevelAxis> own =
        axes_of_level(image, layout.is_v2, at(multiscale, fmt::format("/datasets/{}", number)));
    if (own.empty() || own.size() != first.size()) return;
    ZarrLayout::CoarserLevel& level = layout.coarser.emplace_back();
    level = {spec.shape, std::vector<double>(spec.shape.rank(), 1), std::vector<double>(spec.shape.rank(), 0)};
    for (size_t i = 0; i < std::min(space.size(), own.size()); ++i)
      follow_axis(first[i], own[i], space[space.size() - 1 - i], level);
  }
}

// A label takes its image's version, clock and levels. Throws kData if there is no image.
void follow_image(const std::string& image, const WriterSpec& spec, ZarrLayout& layout) {
  const ZarrFolder folder(image);
  layout.is_v2 = is_in_v2(folder);
  const Json attributes = folder.attributes();
  const Json ome = layout.is_v2 ? attributes : attributes.value("ome", Json());
  if (!ome.contains("multiscales")) {
    fail(ErrorCode::kData, "{}: {} is not an OME-Zarr image, so it has no labels; name one, or end the name in .zarr",
         spec.name, image);
  }
  const Json multiscale = at(ome, "/multiscales/0");
  read_time(multiscale, layout);
  // A spec that is only checked has no chunks yet.
  if (spec.chunk.rank() > 0) read_levels(folder, multiscale, spec, layout);
}

// Where a voted voxel truly lies. Many images' transforms leave this shift out, and a label's repeat its image's.
ZarrLayout::CoarserLevel centered(ZarrLayout::CoarserLevel level) {
  for (size_t axis = 0; axis < level.factors.size(); ++axis) level.offsets[axis] = (level.factors[axis] - 1) / 2;
  return level;
}

WriterSpec at_level(WriterSpec spec, const ZarrLayout::CoarserLevel& level) {
  Geometry& geometry = spec.geometry;
  Affine affine = geometry.affine_or_spacing();
  const std::vector<int> space = geometry.axes_of(AxisKind::kSpace);
  for (size_t column = 0; column < space.size(); ++column) {
    const int axis = space[space.size() - 1 - column];
    geometry.spacing[axis] *= level.factors[axis];
    for (auto& row : affine) {
      row[3] += row[column] * level.offsets[axis];
      row[column] *= level.factors[axis];
    }
  }
  geometry.affine = affine;
  spec.shape = level.shape;
  return spec;
}

// At most one of time, one of any other kind, and then two or three in space.
bool suits_ome(const Geometry& geometry) {
  const size_t space = geometry.axes_of(AxisKind::kSpace).size();
  const size_t time = geometry.axes_of(AxisKind::kTime).size();
  return space >= 2 && time <= 1 && geometry.axes.size() - space - time <= 1;
}

std::string ome_unit(double metres) {
  static const std::map<std::string, std::string> names{
      {"pm", "picometer"},  {"angstrom", "angstrom"}, {"nm", "nanometer"}, {"um", "micrometer"}, {"mm", "millimeter"},
      {"cm", "centimeter"}, {"in", "inch"},           {"ft", "foot"},      {"m", "meter"},       {"km", "kilometer"}};
  const auto found = names.find(unit_name(metres));
  return found == names.end() ? "" : found->second;
}

// OME's transforms cannot rotate, so an axis in space takes the name of the world's that it runs along most.
Json multiscales_of(const Geometry& geometry, const ZarrLayout& layout) {
  const Affine affine = geometry.affine_or_spacing();
  size_t column = geometry.axes_of(AxisKind::kSpace).size();
  const AlignedAxes aligned = aligned_axes(affine, column);
  Json axes;
  std::vector<double> scale;
  std::vector<double> translation;
  for (const int axis : layout.order) {
    const AxisKind kind = geometry.axes[axis].kind;
    if (kind != AxisKind::kSpace) {
      axes.push_back(kind == AxisKind::kTime ? Json{{"name", "t"}, {"type", "time"}}
                                             : Json{{"name", "c"}, {"type", "channel"}});
      scale.push_back(geometry.spacing[axis] > 0 ? geometry.spacing[axis] : 1);
      translation.push_back(kind == AxisKind::kTime ? layout.first_time : 0);
      if (kind == AxisKind::kTime && !layout.time_unit.empty()) axes.back()["unit"] = layout.time_unit;
      continue;
    }
    const size_t world = aligned.world[--column];
    axes.push_back({{"name", std::string(1, "xyz"[world])}, {"type", "space"}});
    if (const std::string unit = ome_unit(geometry.unit); !unit.empty()) axes.back()["unit"] = unit;
    scale.push_back(aligned.step[column] == 0 ? 1 : aligned.step[column]);
    translation.push_back(affine[world][3]);
  }
  Json transforms = Json::array({{{"type", "scale"}, {"scale", scale}}});
  if (std::ranges::any_of(translation, [](double shift) { return shift != 0; }))
    transforms.push_back({{"type", "translation"}, {"translation", translation}});
  const Json level{{"path", "0"}, {"coordinateTransformations", transforms}};
  return Json::array({{{"axes", axes}, {"datasets", Json::array({level})}}});
}

Json place_attributes(const Geometry& geometry) {
  Json attributes = Json::object();
  if (!geometry.is_placed()) return attributes;
  attributes["spacing"] = geometry.spacing_without_channels();
  attributes["frame"] = frame_name(geometry.frame);
  if (geometry.affine) attributes["affine"] = *geometry.affine;
  if (geometry.unit != 0) attributes["unit"] = unit_name(geometry.unit);
  if (!geometry.crs.empty()) attributes["crs"] = geometry.crs;
  return attributes;
}

Json fill_value_of(const WriterSpec& spec) {
  const long double value = spec.nodata.value_or(0);
  const char kind = kind_of(spec.dtype);
  if (kind == 'b') return value != 0;
  if (kind == 'u') return static_cast<uint64_t>(value);
  if (kind == 'i' || value == 0) return static_cast<int64_t>(value);
  if (std::isfinite(value)) return static_cast<double>(value);
  return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
}

// As xarray keeps _FillValue in Zarr v3: a float is its eight bytes in base 64.
Json nodata_attribute(const WriterSpec& spec) {
  if (kind_of(spec.dtype) != 'f') return fill_value_of(spec);
  const auto value = static_cast<double>(spec.nodata.value_or(0));
  return remote::base64({reinterpret_cast<const char*>(&value), sizeof(value)});
}

Json in_order(const Coords& values, const std::vector<int>& order) {
  Json list = Json::array();
  for (const int axis : order) list.push_back(values[axis]);
  return list;
}

Json v3_array(const WriterSpec& spec, const std::vector<int>& order, const Json& names, Json attributes) {
  const auto named = [](const char* name, Json configuration) {
    return Json{{"name", name}, {"configuration", std::move(configuration)}};
  };
  if (spec.nodata) attributes["_FillValue"] = nodata_attribute(spec);
  Json array{{"zarr_format", 3},
             {"node_type", "array"},
             {"shape", in_order(spec.shape, order)},
             {"data_type", name_of(spec.dtype)},
             {"chunk_grid", named("regular", {{"chunk_shape", in_order(spec.chunk, order)}})},
             {"chunk_key_encoding", named("default", {{"separator", "/"}})},
             {"fill_value", fill_value_of(spec)},
             {"codecs", ZarrCodec(spec).metadata()},
             {"attributes", attributes}};
  if (!std::ranges::all_of(names, &Json::is_null)) array["dimension_names"] = names;
  return array;
}

Json v2_array(const WriterSpec& spec, const std::vector<int>& order) {
  const int64_t size = size_of(spec.dtype);
  return {{"zarr_format", 2},
          {"shape", in_order(spec.shape, order)},
          {"chunks", in_order(spec.chunk, order)},
          {"dtype", fmt::format("{}{}{}", size == 1 ? '|' : '<', kind_of(spec.dtype), size)},
          {"compressor", ZarrCodec(spec).v2_metadata()},
          {"fill_value", fill_value_of(spec)},
          {"filters", nullptr},
          {"order", "C"},
          {"dimension_separator", "/"}};
}

std::string text_of(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace); }

// The arrays' documents come before the group's.
ZarrDocuments::List documents_of(const ZarrLayout& layout, const WriterSpec& spec, bool is_complete) {
  const auto attributes_of = [&](const WriterSpec& level) {
    Json attributes = spec.geometry.is_placed() ? place_attributes(level.geometry) : Json::object();
    attributes[zarr::kCompleteAttribute] = is_complete;
    return attributes;
  };
  Json attributes = attributes_of(spec);
  Json names = Json::array();
  if (!layout.is_ome) {
    for (const NamedAxis& axis : spec.geometry.axes) names.push_back(axis.name.empty() ? Json() : Json(axis.name));
    return {{"zarr.json", text_of(v3_array(spec, layout.order, names, attributes))}};
  }
  Json ome{{"multiscales", multiscales_of(spec.geometry, layout)}};
  ome["multiscales"][0]["name"] = std::filesystem::path(spec.name).filename().string();
  for (const Json& axis : ome["multiscales"][0]["axes"]) names.push_back(axis["name"]);
  ZarrDocuments::List list;
  for (size_t number = 0; number <= layout.coarser.size(); ++number) {
    const WriterSpec level = number == 0 ? spec : at_level(spec, layout.coarser[number - 1]);
    const std::string path = std::to_string(number);
    Json& dataset = ome["multiscales"][0]["datasets"][number];
    dataset = multiscales_of(level.geometry, layout)[0]["datasets"][0];
    dataset["path"] = path;
    Json own = attributes_of(number == 0 ? spec : at_level(spec, centered(layout.coarser[number - 1])));
    if (!layout.is_v2) {
      list.emplace_back(path + "/zarr.json", text_of(v3_array(level, layout.order, names, own)));
      continue;
    }
    if (spec.nodata) own["_FillValue"] = fill_value_of(spec);
    list.emplace_back(path + "/.zattrs", text_of(own));
    if (is_complete) list.emplace_back(path + "/.zarray", text_of(v2_array(level, layout.order)));
  }
  if (layout.is_label) ome["image-label"] = {{"source", {{"image", "../../"}}}};
  if (layout.is_v2) {
    ome["multiscales"][0]["version"] = ome["image-label"]["version"] = "0.4";
    ome.update(attributes);
    list.emplace_back(".zgroup", text_of({{"zarr_format", 2}}));
    list.emplace_back(".zattrs", text_of(ome));
    return list;
  }
  ome["version"] = "0.5";
  attributes["ome"] = ome;
  list.emplace_back("zarr.json", text_of({{"zarr_format", 3}, {"node_type", "group"}, {"attributes", attributes}}));
  return list;
}

LabelLevels levels_of(const ZarrLayout& layout, const WriterSpec& spec) {
  if (layout.coarser.empty()) return {};
  const auto numbers = [&](const Coords& values) { return in_order(values, layout.order).get<std::vector<int64_t>>(); };
  LabelLevels label{.levels = {{numbers(spec.shape), std::vector<double>(layout.order.size(), 1)}},
                    .chunk = numbers(spec.chunk),
                    .dtype = std::string(name_of(spec.dtype)),
                    .codec = spec.codec,
                    .codec_level = spec.level,
                    .fill = fill_bits(spec).value_or(0),
                    .is_v2 = layout.is_v2};
  for (const ZarrLayout::CoarserLevel& level : layout.coarser) {
    label.levels.push_back({numbers(level.shape)});
    for (const int axis : layout.order) label.levels.back().factors.push_back(level.factors[axis]);
  }
  return label;
}

}  // namespace

ZarrLayout::ZarrLayout(const WriterSpec& spec)
    : order(axes_by_kind(spec.geometry, {AxisKind::kTime, AxisKind::kChannel, AxisKind::kUnknown, AxisKind::kSpace})) {
  if (const std::optional<std::string> image = image_of_label(spec.name)) {
    is_label = true;
    follow_image(*image, spec, *this);
    if (kind_of(spec.dtype) != 'i' && kind_of(spec.dtype) != 'u') {
      fail(ErrorCode::kUsage, "{}: an image's labels are integers, not {}; write classes, or a .zarr beside the image",
           spec.name, name_of(spec.dtype));
    }
  }
  const bool is_asked_for = asks_for_ome(spec.name);
  if (is_asked_for && !suits_ome(spec.geometry)) {
    fail(ErrorCode::kUsage,
         "{}: OME-Zarr has two or three axes in space, and at most one each of time and channels; name a plain .zarr",
         spec.name);
  }
  is_ome = is_asked_for || (spec.geometry.is_placed() && suits_ome(spec.geometry) &&
                            (spec.may_move_axes || std::ranges::is_sorted(order)));
  if (!is_ome) std::iota(order.begin(), order.end(), 0);
}

ZarrDocuments ZarrLayout::documents(const WriterSpec& spec) const {
  return {documents_of(*this, spec, false), documents_of(*this, spec, true), levels_of(*this, spec)};
}

bool asks_for_ome(const std::string& name) {
  return output_format(name).is_folder && (image_of_label(name) || lowercase(name).ends_with(".ome.zarr"));
}

std::optional<uint64_t> fill_bits(const WriterSpec& spec) {
  const long double value = spec.nodata.value_or(0);
  if (value == 0) return 0;
  if (spec.dtype == DType::kFloat16) return std::nullopt;
  if (spec.dtype == DType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (spec.dtype == DType::kFloat64) return std::bit_cast<uint64_t>(static_cast<double>(value));
  return value < 0 ? static_cast<uint64_t>(static_cast<int64_t>(value)) : static_cast<uint64_t>(value);
}

void enter_in_labels(const std::string& path) {
  const std::optional<std::string> image = image_of_label(path);
  if (!image) return;
  const std::string name = std::filesystem::path(normal_path(path)).filename();
  ZarrFolder(*image + "/labels").list_label(name, is_in_v2(ZarrFolder(*image)));
}

}  // namespace patchfeed
