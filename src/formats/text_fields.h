#pragma once

#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Small pieces of the formats whose headers are text. Views refer to the text that was passed in.
namespace patchfeed {

std::string_view trim(std::string_view text);
// Of ASCII letters only, whatever the locale.
std::string lowercase(std::string_view text);
// Keeps empty parts.
std::vector<std::string_view> split(std::string_view text, char separator);
// The runs between any of `separators`.
std::vector<std::string_view> words(std::string_view text, std::string_view separators = " \t\r\n");

// Empty unless all of `text`, spaces aside, is one number.
template <typename T>
std::optional<T> parse_number(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// A step as ArrayInfo::spacing has it.
inline double spacing_from(double step) { return std::isfinite(step) ? std::abs(step) : 0; }

}  // namespace patchfeed
