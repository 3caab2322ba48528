#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/number.h"
#include "base/text.h"

// Small pieces of the formats whose headers are text. Views refer to the text that was passed in.
namespace patchfeed {

std::string_view trim(std::string_view text);
// Keeps empty parts.
std::vector<std::string_view> split(std::string_view text, char separator);
// The runs between any of `separators`.
std::vector<std::string_view> words(std::string_view text, std::string_view separators = " \t\r\n");

// A step as ArrayInfo::spacing has it.
inline double spacing_from(double step) { return std::isfinite(step) ? std::abs(step) : 0; }

}  // namespace patchfeed
