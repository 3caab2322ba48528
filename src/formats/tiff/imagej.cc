#include "formats/tiff/imagej.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "formats/text_fields.h"

namespace patchfeed::tif {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// ImageJ's numbers for its functions. Those from 0 to 3 are polynomials.
enum Function {
  kLine = 0,
  kExponential = 4,
  kPower,
  kLog,
  kRodbard,
  kGammaVariate,
  kShiftedLog,
  kInverseRodbard,
  kDecay,
  kGaussian,
  kRecovery,
  kOpticalDensity = 21,
};

class Fields {
 public:
  explicit Fields(std::string_view description) {
    if (!description.starts_with("ImageJ=") && !description.starts_with("SCIFIO=")) return;
    // ImageJ's own keys come first, and take far less.
    for (const std::string_view line : words(description.substr(0, 16 * kKiB), "\n")) {
      const size_t equals = line.find('=');
      if (equals != std::string_view::npos) fields_[line.substr(0, equals)] = trim(line.substr(equals + 1));
    }
  }

  [[nodiscard]] bool empty() const { return fields_.empty(); }
  [[nodiscard]] bool has(std::string_view key) const { return fields_.contains(key); }
  [[nodiscard]] std::string_view text(std::string_view key) const { return has(key) ? fields_.at(key) : ""; }
  [[nodiscard]] double number(std::string_view key, double otherwise) const {
    const double value = parse_number<double>(text(key)).value_or(otherwise);
    return std::isfinite(value) ? value : otherwise;
  }
  [[nodiscard]] int64_t count(std::string_view key) const {
    return std::clamp<int64_t>(parse_number<int64_t>(text(key)).value_or(1), 1, kMaxPages);
  }
  // Old versions wrote the micro sign and the ångström in Latin-1, and new ones escape them.
  [[nodiscard]] double unit(std::string_view key) const {
    const std::string_view name = text(key);
    if (name == "\xc5" || lowercase(name) == "\\u00c5" || lowercase(name) == "\\u212b") return unit_named("angstrom");
    return unit_named(name == "\xb5m" || lowercase(name) == "\\u03bcm" ? "um" : name);
  }

 private:
  std::map<std::string_view, std::string_view> fields_;
};

// The steps along x, y and z in the unit of x; 0 unless the file is calibrated.
std::array<double, 3> steps_of(const Fields& fields, const Contents& contents) {
  const bool has_origin = fields.has("xorigin") || fields.has("yorigin") || fields.has("zorigin");
  if (!fields.has("unit") && !fields.has("spacing") && !has_origin) return {};
  const auto in_unit = [&](double step, std::string_view key) {
    const bool converts = fields.unit("unit") > 0 && fields.unit(key) > 0;
    return spacing_from(converts ? step * (fields.unit(key) / fields.unit("unit")) : step);
  };
  const auto [columns, rows] = contents.pixels_per_unit;
  const double otherwise = has_origin ? 1 : 0;
  return {columns > 0 ? 1 / columns : otherwise, in_unit(rows > 0 ? 1 / rows : otherwise, "yunit"),
          in_unit(fields.number("spacing", 1), "zunit")};
}

double rodbard_inverse(const std::array<double, 5>& coefficients, double x) {
  const auto [a, b, c, d, unused] = coefficients;
  return x < a || x >= d ? 0 : c * std::pow((x - a) / (d - x), 1 / b);
}

double evaluate(const Calibration& calibration, double x) {
  const auto [a, b, c, d, e] = calibration.coefficients;
  switch (calibration.function) {
    case kExponential:
      return a * std::exp(b * x);
    case kPower:
      return a * std::pow(x, b);
    case kLog:
      return x == 0 ? -1000 * a : a * std::log(b * x);
    case kRodbard:
      return d + (a - d) / (1 + std::pow(x / c, b));
    case kGammaVariate:
      return x <= a ? 0 : b * std::pow(x - a, c) * std::exp((a - x) / d);
    case kShiftedLog:
      return x <= c ? kNan : a + b * std::log(x - c);
    case kInverseRodbard:
      return rodbard_inverse(calibration.coefficients, x);
    case kDecay:
      return a * std::exp(-b * x) + c;
    case kGaussian:
      return a + (b - a) * std::exp(-(x - c) * (x - c) / (2 * d * d));
    case kRecovery:
      return a * (1 - std::exp(-b * x)) + c;
    case kOpticalDensity:
      return std::log10(255 / std::max(x, 0.5));
    default:
      return a + x * (b + x * (c + x * (d + x * e)));
  }
}

}  // namespace

std::optional<Series> imagej_series(const std::shared_ptr<const Contents>& contents) {
  const Fields fields(contents->description);
  if (fields.empty()) return std::nullopt;
  const std::string& name = contents->file->name();
  const auto& page_shape = contents->pages[0].type.shape;
  const int64_t pages = std::ssize(contents->pages);
  const int64_t channels = fields.count("channels");
  const int64_t planes = fields.count("slices") * fields.count("frames");
  // The channels may be a page's own samples.
  const bool own_channels =
      channels == int64_t{page_shape[kPlane]} * page_shape[kSample] && channels * planes != pages && planes == pages;
  std::string order = lowercase(fields.text("order"));
  if (!std::ranges::is_permutation(order, std::string_view("czt"))) order = "czt";

  const auto [x, y, z] = steps_of(fields, *contents);
  Series series{.format = "ImageJ TIFF", .unit = fields.unit("unit")};
  for (auto letter = order.rbegin(); letter != order.rend(); ++letter) {
    if (*letter == 't')
      series.add_outer_axis('t', fields.count("frames"), std::abs(fields.number("finterval", 0)), name);
    if (*letter == 'z') series.add_outer_axis('z', fields.count("slices"), z, name);
    if (*letter == 'c' && !own_channels) series.add_outer_axis('c', channels, 0, name);
  }
  if (series.shape.rank() == 0 && !own_channels) {
    series.add_outer_axis('z', fields.has("images") ? fields.count("images") : pages, z, name);
  }
  if (!series.take_pages(contents, 0, series.shape.product())) return std::nullopt;
  // The description leaves pages out: they were appended to a single plane, or it is another file's.
  if (std::ssize(series.pages) < pages && contents->pages[series.pages.size()].type == contents->pages[0].type) {
    if (series.pages.size() > 1) return std::nullopt;
    series.pages = plain_series(contents)[0].pages;
    series.add_outer_axis('z', std::ssize(series.pages), z, name);
    if (std::ssize(series.pages) < pages) return std::nullopt;
  }
  series.add_page_axes({x, y}, name);
  // ImageJ gives the index of the world's origin.
  if (fields.has("xorigin") || fields.has("yorigin") || fields.has("zorigin")) {
    series.origin = {0 - fields.number("xorigin", 0) * x, 0 - fields.number("yorigin", 0) * y,
                     0 - fields.number("zorigin", 0) * z};
  }
  return series;
}

Calibration imagej_calibration(std::string_view description) {
  const Fields fields(description);
  const int function = parse_number<int>(fields.text("cf")).value_or(-1);
  if (function != kOpticalDensity && (function < kLine || function > kRecovery || !fields.has("c1"))) return {};
  Calibration calibration{.function = function, .clips_at_zero = fields.text("zeroclip") == "true"};
  const size_t count = function < kExponential ? function + 2 : calibration.coefficients.size();
  for (size_t i = 0; i < count; ++i) calibration.coefficients.at(i) = fields.number(fmt::format("c{}", i), 0);
  return calibration;
}

CalibratedValues calibrate(const Calibration& calibration, const Page& page) {
  const std::optional<DType> dtype = page.type.dtype();
  const bool is_density = calibration.function == kOpticalDensity;
  const bool is_wide = dtype == DType::kUInt16 || dtype == DType::kInt16;
  const bool is_rgb = !is_wide && page.type.shape[kSample] > 1;
  if (calibration.function < 0 || is_rgb || (dtype != DType::kUInt8 && (!is_wide || is_density))) return {};
  // ImageJ shifts signed values to unsigned ones first.
  const uint32_t shift = dtype == DType::kInt16 ? 32768 : 0;
  if (calibration.function == kLine && !calibration.clips_at_zero) {
    const Scale scale{calibration.coefficients[1], evaluate(calibration, shift)};
    return {scale.slope == 1 && scale.intercept == 0 ? std::nullopt : std::optional(scale)};
  }
  std::vector<float> curve(is_wide ? 65536 : 256);
  constexpr double kMost = std::numeric_limits<float>::max();
  for (uint32_t bits = 0; bits < curve.size(); ++bits) {
    const double value = evaluate(calibration, is_density && page.white_is_zero ? 255 - bits : bits ^ shift);
    curve[bits] = static_cast<float>(std::clamp(value, calibration.clips_at_zero ? 0 : -kMost, kMost));
  }
  return {.curve = std::move(curve)};
}

}  // namespace patchfeed::tif
