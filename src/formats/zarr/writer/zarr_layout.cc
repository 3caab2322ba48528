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
#include "formats/zarr/writer/zarr_codec.h"
#include "formats/zarr/writer/zarr_folder.h"

namespace patchfeed {
namespace {

using Json = nlohmann::json;

bool is_in_v2(const ZarrFolder& folder) { return std::ranges::count(folder.names(), "zarr.json") == 0; }

void read_time(const Json& multiscale, ZarrLayout& layout) {
  using Pointer = Json::json_pointer;
  const auto at = [&](const std::string& path) {
    return multiscale.contains(Pointer(path)) ? multiscale.at(Pointer(path)) : Json();
  };
  // Time comes first, and a translation after its scale.
  if (at("/axes/0/type") != "time") return;
  if (const Json unit = at("/axes/0/unit"); unit.is_string()) layout.time_unit = unit.get<std::string>();
  const auto number = [&](const std::string& path, double otherwise) {
    return at(path).is_number() ? at(path).get<double>() : otherwise;
  };
  layout.first_time = number("/datasets/0/coordinateTransformations/1/translation/0", 0) *
                          number("/coordinateTransformations/0/scale/0", 1) +
                      number("/coordinateTransformations/1/translation/0", 0);
}

// A label takes its image's version and clock. Throws kData if there is no image.
void follow_image(const std::string& image, const std::string& label, ZarrLayout& layout) {
  const ZarrFolder folder(image);
  layout.is_v2 = is_in_v2(folder);
  const Json attributes = folder.attributes();
  const Json ome = layout.is_v2 ? attributes : attributes.value("ome", Json());
  if (!ome.contains("multiscales")) {
    fail(ErrorCode::kData, "{}: {} is not an OME-Zarr image, so it has no labels; name one, or end the name in .zarr",
         label, image);
  }
  if (const Json& all = ome["multiscales"]; all.is_array() && !all.empty()) read_time(all[0], layout);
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

Json fill_value_of(const OutputSpec& spec) {
  const long double value = spec.nodata.value_or(0);
  const char kind = kind_of(spec.dtype);
  if (kind == 'b') return value != 0;
  if (kind == 'u') return static_cast<uint64_t>(value);
  if (kind == 'i' || value == 0) return static_cast<int64_t>(value);
  if (std::isfinite(value)) return static_cast<double>(value);
  return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
}

// As xarray keeps _FillValue in Zarr v3: a float is its eight bytes in base 64.
Json nodata_attribute(const OutputSpec& spec) {
  if (kind_of(spec.dtype) != 'f') return fill_value_of(spec);
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const uint64_t bits = __builtin_bswap64(std::bit_cast<uint64_t>(static_cast<double>(spec.nodata.value_or(0))));
  std::string text;
  for (int shift = 58; shift > -6; shift -= 6) text += kDigits[(shift >= 0 ? bits >> shift : bits << -shift) & 63U];
  return text + "=";
}

Json in_order(const Coords& values, const std::vector<int>& order) {
  Json list = Json::array();
  for (const int axis : order) list.push_back(values[axis]);
  return list;
}

Json v3_array(const OutputSpec& spec, const std::vector<int>& order, const Json& names, Json attributes) {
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

Json v2_array(const OutputSpec& spec, const std::vector<int>& order) {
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

ZarrDocuments::List documents_of(const ZarrLayout& layout, const OutputSpec& spec, bool is_complete) {
  const auto text = [](const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace); };
  Json attributes = place_attributes(spec.geometry);
  attributes[zarr::kCompleteAttribute] = is_complete;
  Json names = Json::array();
  if (!layout.is_ome) {
    for (const NamedAxis& axis : spec.geometry.axes) names.push_back(axis.name.empty() ? Json() : Json(axis.name));
    return {{"zarr.json", text(v3_array(spec, layout.order, names, attributes))}};
  }
  Json ome{{"multiscales", multiscales_of(spec.geometry, layout)}};
  ome["multiscales"][0]["name"] = std::filesystem::path(spec.name).filename().string();
  if (layout.is_label) ome["image-label"] = {{"source", {{"image", "../../"}}}};
  if (layout.is_v2) {
    ome["multiscales"][0]["version"] = ome["image-label"]["version"] = "0.4";
    ome.update(attributes);
    if (spec.nodata) attributes["_FillValue"] = fill_value_of(spec);
    ZarrDocuments::List list{{"0/.zattrs", text(attributes)}, {".zgroup", text({{"zarr_format", 2}})}};
    if (is_complete) list.emplace_back("0/.zarray", text(v2_array(spec, layout.order)));
    list.emplace_back(".zattrs", text(ome));
    return list;
  }
  for (const Json& axis : ome["multiscales"][0]["axes"]) names.push_back(axis["name"]);
  const Json array = v3_array(spec, layout.order, names, attributes);
  ome["version"] = "0.5";
  attributes["ome"] = ome;
  return {{"0/zarr.json", text(array)},
          {"zarr.json", text({{"zarr_format", 3}, {"node_type", "group"}, {"attributes", attributes}})}};
}

}  // namespace

ZarrLayout::ZarrLayout(const OutputSpec& spec)
    : order(axes_by_kind(spec.geometry, {AxisKind::kTime, AxisKind::kChannel, AxisKind::kUnknown, AxisKind::kSpace})) {
  if (const std::optional<std::string> image = image_of_label(spec.name)) {
    is_label = true;
    follow_image(*image, spec.name, *this);
    if (kind_of(spec.dtype) != 'i' && kind_of(spec.dtype) != 'u') {
      fail(ErrorCode::kUsage, "{}: an image's labels are integers, not {}; write classes, or a .zarr beside the image",
           spec.name, name_of(spec.dtype));
    }
  }
  const bool is_asked_for = is_label || lowercase(spec.name).ends_with(".ome.zarr");
  if (is_asked_for && !suits_ome(spec.geometry)) {
    fail(ErrorCode::kUsage,
         "{}: OME-Zarr has two or three axes in space, and at most one each of time and channels; name a plain .zarr",
         spec.name);
  }
  is_ome = is_asked_for || (spec.geometry.is_placed() && suits_ome(spec.geometry) &&
                            (spec.may_move_axes || std::ranges::is_sorted(order)));
  if (!is_ome) std::iota(order.begin(), order.end(), 0);
}

ZarrDocuments ZarrLayout::documents(const OutputSpec& spec) const {
  return {documents_of(*this, spec, false), documents_of(*this, spec, true)};
}

void enter_in_labels(const std::string& path) {
  const std::optional<std::string> image = image_of_label(path);
  if (!image) return;
  const std::string name = std::filesystem::path(normal_path(path)).filename();
  ZarrFolder(*image + "/labels").list_label(name, is_in_v2(ZarrFolder(*image)));
}

}  // namespace patchfeed
