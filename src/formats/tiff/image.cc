#include "formats/tiff/image.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/masked_volume.h"
#include "formats/text_fields.h"
#include "formats/tiff/geotags.h"
#include "formats/tiff/imagej.h"

namespace patchfeed::tif {
namespace {

constexpr double kMicrometre = 1e-6;
// Most programs write a resolution for printing, 600 dpi at most, that says nothing about what is pictured.
constexpr double kCoarsestMicrometres = 40;

std::vector<NamedAxis> axes_of(const Series& series) {
  std::vector<NamedAxis> axes;
  for (const char letter : series.letters) {
    if (letter == 's') {
      axes.push_back({"s", AxisKind::kChannel});
    } else {
      axes.push_back(letter == ' ' ? NamedAxis{} : axis_named({&letter, 1}));
    }
  }
  return axes;
}

// A slide's pixel, across and down, in micrometres; 0 if the file does not say.
std::array<double, 2> slide_steps(const Series& series) {
  const Contents& contents = series.contents();
  if (series.format != "TIFF" || series.page().directory != contents.pages[0].directory) return {};
  // The description's other fields may name the patient, and are never looked at.
  const std::string_view description = contents.description;
  for (const std::string_view field : words(description.substr(0, contents.is_aperio ? 64 * kKiB : 0), "|")) {
    const size_t equals = field.find('=');
    if (equals == std::string_view::npos || trim(field.substr(0, equals)) != "MPP") continue;
    std::string number(field.substr(equals + 1));
    std::ranges::replace(number, ',', '.');
    if (const double step = spacing_from(parse_number<double>(number).value_or(0)); step > 0) return {step, step};
  }
  std::array<double, 2> steps{};
  for (size_t axis = 0; axis < 2; ++axis) {
    if (contents.pixels_per_unit.at(axis) <= 0) return {};
    steps.at(axis) = std::round(contents.resolution_unit / kMicrometre) / contents.pixels_per_unit.at(axis);
  }
  const bool is_stack = series.pages.size() > 1 && !series.page().tiled;
  return is_stack || std::max(steps[0], steps[1]) > kCoarsestMicrometres ? std::array<double, 2>{} : steps;
}

void place_on_map(const Series& full, const Resolution& own, ArrayInfo& info) {
  // Every image of a GeoTIFF covers the ground of the first.
  const auto& first = full.contents().pages[0].type.shape;
  const auto& shape = own.series.page().type.shape;
  info.geotags = overview_geotags(full.contents().geotags, static_cast<double>(first[kColumn]) / shape[kColumn],
                                  static_cast<double>(first[kRow]) / shape[kRow]);
  const GeoPlace place = place_of(info.geotags);
  if (place.steps[0] == 0) return;
  info.spacing[full.axis_of[kColumn]] = place.steps[0];
  info.spacing[full.axis_of[kRow]] = place.steps[1];
  info.unit = place.unit;
  info.affine = place.affine;
  info.frame = Frame::kMap;
  info.crs = place.crs;
}

void place_on_stage(const Series& full, const Resolution& own, ArrayInfo& info) {
  const std::array page_axes{full.axis_of[kColumn], full.axis_of[kRow]};
  info.unit = full.unit;
  if (const std::array<double, 2> steps = slide_steps(full); steps[0] > 0) {
    for (size_t axis = 0; axis < 2; ++axis) info.spacing[page_axes.at(axis)] = steps.at(axis);
    info.unit = kMicrometre;
  }
  const std::array<double, 3> origin = full.origin.value_or(std::array<double, 3>{});
  Affine affine{{{}, {}, {0, 0, 1, 0}}};
  for (size_t axis = 0; axis < 2; ++axis) {
    double& step = info.spacing[page_axes.at(axis)];
    affine.at(axis)[3] = origin.at(axis) + step * (own.factors.at(axis) - 1) / 2;
    affine.at(axis).at(axis) = step *= own.factors.at(axis);
  }
  if (const size_t z = full.letters.find('z'); z != std::string::npos) affine[2] = {0, 0, info.spacing[z], origin[2]};
  const bool is_known = affine[0][0] > 0 && affine[1][1] > 0 && affine[2][2] > 0 &&
                        std::isfinite(affine[0][3] + affine[1][3] + affine[2][3] + affine[0][0] + affine[1][1]);
  // An axis with no name may be a third one in space.
  if (!is_known || full.letters.find(' ') != std::string::npos) return;
  info.affine = affine;
  info.is_placeholder = !full.origin;
}

Level level_of(const Probe& probe, const Resolution& coarse, const Resolution& own) {
  const Series& series = coarse.series;
  const auto rank = static_cast<size_t>(series.shape.rank());
  Level level{
      {probe.name.file, coarse.inner}, series.shape, std::vector<double>(rank, 1), std::vector<double>(rank, 0)};
  for (size_t side = 0; side < 2; ++side) {
    const int axis = series.axis_of[side == 0 ? kColumn : kRow];
    level.scale[axis] = coarse.factors.at(side) / own.factors.at(side);
    level.offset[axis] = (level.scale[axis] - 1) / 2;
  }
  return level;
}

// Gives `info` the one scale that serves, or else returns what must be computed.
PixelRules take_values(const Series& full, ArrayInfo& info) {
  const Contents& contents = full.contents();
  const Page& page = full.page();
  if (page.is_mask) return {};
  info.nodata = contents.nodata.value;
  if (page.type.dtype() != contents.pages[0].type.dtype()) return {};
  CalibratedValues calibrated = calibrate(contents.calibration, page);
  info.encoding.scale = calibrated.scale;
  PixelRules rules{.curve = std::move(calibrated.curve), .nodata_range = contents.nodata.range};
  const int64_t bands = int64_t{page.type.shape[kPlane]} * page.type.shape[kSample];
  const bool bands_are_channels =
      info.channel_axis && *info.channel_axis == std::max(full.axis_of[kPlane], full.axis_of[kSample]);
  // These are GDAL's rules. Elsewhere a fourth channel is data, though tifffile tags it as alpha unasked.
  const bool has_alpha_type = page.type.dtype() == DType::kUInt8 || page.type.dtype() == DType::kUInt16;
  if (contents.is_geotiff() && page.has_alpha && has_alpha_type && bands_are_channels && full.shape.rank() > 1 &&
      (bands == 2 || bands == 4)) {
    rules.alpha = bands - 1;
  }
  const std::vector<Scale>& scales = contents.band_scales;
  if (std::ssize(scales) != bands) return rules;
  rules.curve.clear();
  const auto is_first = [&](const Scale& one) {
    return one.slope == scales[0].slope && one.intercept == scales[0].intercept;
  };
  if (std::ranges::all_of(scales, is_first)) {
    info.encoding.scale = scales[0];
    return rules;
  }
  if (!bands_are_channels || page.type.dtype() == DType::kFloat16) {
    fail(ErrorCode::kData,
         "{}: its bands' scales cannot be applied to such pages; convert it with gdal_translate -unscale",
         contents.file->name());
  }
  info.encoding.scale.reset();
  rules.channel_scales = scales;
  return rules;
}

void add_notes(const Resolution& own, const PixelRules& rules, ArrayInfo& info) {
  const Contents& contents = own.series.contents();
  if (info.encoding.scale) info.declared_dtype = own.series.page().type.dtype();
  if (own.mask) info.notes.emplace_back("a mask marks missing pixels");
  if (rules.alpha) info.notes.emplace_back("the last band is alpha, and marks missing pixels");
  if (!rules.curve.empty()) info.notes.emplace_back("values follow ImageJ's calibration curve");
  std::vector<std::string> scales;
  scales.reserve(rules.channel_scales.size());
  for (const Scale& scale : rules.channel_scales)
    scales.push_back(fmt::format("x{} {:+}", scale.slope, scale.intercept));
  if (!scales.empty()) info.notes.push_back("bands are scaled: " + list_text(scales));
  if (info.nodata && (!scales.empty() || !rules.curve.empty())) {
    info.notes.push_back(fmt::format("the stored value {} marks missing pixels", *info.nodata));
  }
  if (contents.is_geotiff() && !info.affine)
    info.notes.emplace_back("its GeoTIFF tags give no grid, so it has no place");
}

}  // namespace

std::unique_ptr<Volume> open_image(const Probe& probe, const std::vector<Resolution>& pyramid, size_t level) {
  const Series& full = pyramid[0].series;
  const Resolution& own = pyramid[level];
  ArrayInfo info{.format = full.contents().is_aperio ? "Aperio SVS" : full.format,
                 .channel_axis = full.channel_axis(),
                 .spacing = full.spacing,
                 .axes = axes_of(full)};
  if (full.axis_of[kRow] >= 0 && full.axis_of[kColumn] >= 0) {
    (full.contents().is_geotiff() && full.unit == 0 ? place_on_map : place_on_stage)(full, own, info);
  }
  if (std::ranges::count(info.spacing, 0.0) == std::ssize(info.spacing)) info.spacing.clear();
  for (const Resolution& coarse : std::span(pyramid).subspan(level + 1)) {
    // A level that lacks the mask would serve what lies under it.
    if (coarse.mask || !own.mask) info.levels.push_back(level_of(probe, coarse, own));
  }
  PixelRules rules = take_values(full, info);
  const std::string name = probe.name.text();
  if (own.mask) {
    rules.mask = make_series_volume(probe.storage, name, *own.mask, {.format = "TIFF"});
    rules.alpha.reset();
  }
  add_notes(own, rules, info);
  return make_masked_volume(probe.storage, make_series_volume(probe.storage, name, own.series, std::move(info)),
                            std::move(rules));
}

}  // namespace patchfeed::tif
