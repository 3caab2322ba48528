#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>
#include <type_traits>

namespace patchfeed {

// Empty unless all of `text`, spaces aside, is one number that T holds. The locale plays no part, and `base` is for
// integers.
template <typename T>
std::optional<T> parse_number(std::string_view text, [[maybe_unused]] int base = 10) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpace) + 1);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  std::from_chars_result result{};
  if constexpr (std::is_integral_v<T>) {
    result = std::from_chars(text.begin(), text.end(), value, base);
  } else {
    result = std::from_chars(text.begin(), text.end(), value);
  }
  if (result.ec != std::errc() || result.ptr != text.end()) return std::nullopt;
  return value;
}

}  // namespace patchfeed
