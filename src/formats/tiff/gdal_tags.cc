#include "formats/tiff/gdal_tags.h"

#include <expat.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <new>

#include "base/error.h"
#include "formats/text_fields.h"

namespace patchfeed::tif {
namespace {

// Reads <Item sample="0" role="scale">0.01</Item>. It allocates nothing, since no exception may cross the parser.
struct ScaleReader {
  std::vector<Scale> scales;
  double* target = nullptr;
  std::array<char, 64> text{};
  size_t length = 0;

  void start(const char** attributes) {
    std::string_view role;
    size_t band = scales.size();
    for (; *attributes != nullptr; attributes += 2) {
      const std::string_view name = attributes[0];
      if (name == "role") role = attributes[1];
      if (name == "sample") band = parse_number<size_t>(attributes[1]).value_or(band);
    }
    target = nullptr;
    length = 0;
    if (band < scales.size() && role == "scale") target = &scales[band].slope;
    if (band < scales.size() && role == "offset") target = &scales[band].intercept;
  }

  void add(std::string_view part) { length += part.copy(text.data() + length, text.size() - length); }

  void end() {
    const std::optional<double> number = parse_number<double>({text.data(), length});
    if (target != nullptr && number && std::isfinite(*number)) *target = *number;
    target = nullptr;
  }
};

Nodata float_nodata(long double tag, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const double most = dtype == DType::kFloat32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
  const auto value = static_cast<double>(std::clamp<long double>(tag, -most, most));
  const double size = dtype == DType::kFloat32 ? std::abs(static_cast<float>(value)) : std::abs(value);
  // Nothing that is measured is so large, so whatever lies near or beyond it is the mark: -3.4e38 for float32's least.
  if (size >= 1e30) {
    if (size == most && std::abs(tag) / most < 1 + 1e-7) return {value};
    return {value, value > 0 ? std::array{0.99 * size, kInfinity} : std::array{-kInfinity, -0.99 * size}};
  }
  if (value == std::floor(value)) return {tag};
  // GDAL's own masks allow this much.
  const double slack = 4 * std::numeric_limits<float>::epsilon() * size;
  return {tag, std::array{value - slack, value + slack}};
}

// As -2.14748e+09 for int32's least.
Nodata rounded_integer_nodata(long double tag, DType dtype) {
  const bool is_signed = kind_of(dtype) == 'i';
  const long double end = std::ldexp(1.0L, static_cast<int>(8 * size_of(dtype)) - (is_signed ? 1 : 0));
  const long double limit = tag < 0 && is_signed ? -end : end - 1;
  if (tag == limit || size_of(dtype) < 4 || std::abs(tag / limit - 1) > 5e-6) return {tag};
  return {limit, std::array{static_cast<double>(std::min(tag, limit)), static_cast<double>(std::max(tag, limit))}};
}

}  // namespace

std::vector<Scale> band_scales(const Probe& probe, std::string_view metadata, int64_t bands) {
  if (metadata.find("role=") == std::string_view::npos) return {};
  HeaderMemory parser_memory(probe.storage.budget, probe.name.file);
  parser_memory.add(2 * std::ssize(metadata) + bands * static_cast<int64_t>(sizeof(Scale)));
  ScaleReader reader{std::vector<Scale>(bands)};
  // GDAL copies other items' bytes as they come, which need not be UTF-8.
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(XML_ParserCreate("ISO-8859-1"), XML_ParserFree);
  if (!parser) throw std::bad_alloc();
  XML_SetUserData(parser.get(), &reader);
  XML_SetElementHandler(
      parser.get(),
      [](void* state, const char*, const char** pairs) { static_cast<ScaleReader*>(state)->start(pairs); },
      [](void* state, const char*) { static_cast<ScaleReader*>(state)->end(); });
  XML_SetCharacterDataHandler(parser.get(), [](void* state, const char* text, int length) {
    static_cast<ScaleReader*>(state)->add({text, static_cast<size_t>(length)});
  });
  const bool is_sound = XML_Parse(parser.get(), metadata.data(), static_cast<int>(metadata.size()), 1) == XML_STATUS_OK;
  if (!is_sound &&
      (metadata.find("\"scale\"") != std::string_view::npos || metadata.find("\"offset\"") != std::string_view::npos)) {
    fail(ErrorCode::kData, "{}: its GDAL metadata, which holds a scale, is malformed ({}); write the file again",
         probe.name.file, XML_ErrorString(XML_GetErrorCode(parser.get())));
  }
  const auto changes = [](const Scale& scale) { return scale.slope != 1 || scale.intercept != 0; };
  return std::ranges::any_of(reader.scales, changes) ? std::move(reader.scales) : std::vector<Scale>();
}

Nodata nodata_of(std::string_view text, DType dtype) {
  const std::optional<long double> tag = parse_number<long double>(text);
  if (!tag || !std::isfinite(*tag)) return {tag};
  if (dtype == DType::kFloat32 || dtype == DType::kFloat64) return float_nodata(*tag, dtype);
  const bool has_exponent = text.find_first_of("eE") != std::string_view::npos;
  return has_exponent && kind_of(dtype) != 'f' ? rounded_integer_nodata(*tag, dtype) : Nodata{tag};
}

}  // namespace patchfeed::tif
