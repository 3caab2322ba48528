#include "base/description.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace patchfeed {
namespace {

// `words` has a space before and after each.
bool is_among(const std::string& word, std::string_view words) {
  return words.find(' ' + word + ' ') != std::string_view::npos;
}

struct Unit {
  std::string_view name;
  double metres;
  std::string_view spellings;
};

constexpr std::array kUnits{
    Unit{"pm", 1e-12, " picometer picometre "},
    Unit{"angstrom", 1e-10, " Å å Å ångström angstroem "},
    Unit{"nm", 1e-9, " nanometer nanometre "},
    Unit{"um", 1e-6, " µm μm \\u00b5m micron micrometer micrometre "},
    Unit{"mm", 1e-3, " millimeter millimetre "},
    Unit{"cm", 1e-2, " centimeter centimetre "},
    Unit{"in", 0.0254, " inch inche "},
    Unit{"ft", 0.3048, " foot feet "},
    Unit{"us-ft", 1200.0 / 3937, " us_survey_foot "},
    Unit{"m", 1, " meter metre "},
    Unit{"km", 1e3, " kilometer kilometre "},
};

}  // namespace

NamedAxis axis_named(std::string_view name) {
  NamedAxis axis{lowercase(name)};
  if (is_among(axis.name,
               " x y z lon lat longitude latitude easting northing rlon rlat row column depth height width ")) {
    axis.kind = AxisKind::kSpace;
  } else if (is_among(axis.name, " t time valid_time frame ")) {
    axis.kind = AxisKind::kTime;
  } else if (is_among(axis.name, " c c^ channel channels band bands rgb ")) {
    axis.kind = AxisKind::kChannel;
  }
  return axis;
}

double unit_named(std::string_view name) {
  const std::string word = lowercase(name);
  const std::string singular = word.ends_with('s') && word.size() > 3 ? word.substr(0, word.size() - 1) : word;
  const auto unit = std::ranges::find_if(
      kUnits, [&](const Unit& one) { return singular == one.name || is_among(singular, one.spellings); });
  return unit == kUnits.end() ? 0 : unit->metres;
}

std::string unit_name(double metres) {
  if (metres == 0) return "";
  const auto unit =
      std::ranges::find_if(kUnits, [&](const Unit& one) { return std::abs(one.metres / metres - 1) < 1e-9; });
  return unit == kUnits.end() ? fmt::format("{:g} m", metres) : std::string(unit->name);
}

}  // namespace patchfeed
