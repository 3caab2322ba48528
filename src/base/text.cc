#include "base/text.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>

#include "base/box.h"
#include "base/error.h"
#include "base/number.h"
#include "base/unicode.h"
#include "base/url.h"

namespace patchfeed {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (std::tolower(letter & 0xff) == std::tolower(b[j - 1] & 0xff) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string bytes_text(int64_t bytes) {
  if (bytes < kKiB) return fmt::format("{} B", bytes);
  constexpr std::string_view kPrefixes = "KMGTPE";
  double value = static_cast<double>(bytes) / 1024;
  size_t prefix = 0;
  for (; value >= 1024; value /= 1024) ++prefix;
  return fmt::format("{:.1f} {}iB", value, kPrefixes[prefix]);
}

int64_t parse_bytes(std::string_view text, std::string_view option) {
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  double value = parse_number<double>(text.substr(0, digits)).value_or(-1);
  std::string unit;
  for (const char letter : text.substr(digits)) {
    if (letter != ' ') unit += static_cast<char>(std::tolower(letter & 0xff));
  }
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string tail = unit.substr(1);
    const bool known = power != std::string_view::npos && (tail.empty() || tail == "b" || tail == "i" || tail == "ib");
    value = known ? value * std::pow(tail == "b" ? 1000 : 1024, power + 1) : -1;
  }
  if (!(value >= 0 && value <= static_cast<double>(kMaxCount))) {
    fail(ErrorCode::kUsage, "{}: '{}' is not a size; write it like 256MiB or 2GiB", option, text);
  }
  return static_cast<int64_t>(value);
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string without_digits(std::string_view name) {
  std::string rest = lowercase(name);
  std::erase_if(rest, [](char letter) { return letter >= '0' && letter <= '9'; });
  return rest;
}

std::string with_id(std::string pattern, std::string_view id) {
  constexpr std::string_view kId = "{id}";
  for (size_t at = pattern.find(kId); at != std::string::npos; at = pattern.find(kId, at + id.size())) {
    pattern.replace(at, kId.size(), id);
  }
  return pattern;
}

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  const auto best = std::ranges::min_element(candidates, {}, [&](const auto& c) { return edit_distance(word, c); });
  return best == candidates.end() ? "" : *best;
}

std::string list_text(const std::vector<std::string>& items, size_t limit) {
  std::string text;
  for (size_t i = 0; i < std::min(limit, items.size()); ++i) text += (i == 0 ? "" : ", ") + items[i];
  if (items.size() > limit) text += fmt::format(" and {} more", items.size() - limit);
  return text;
}

std::string printable(std::string_view text) {
  const std::string safe = redacted(text);
  text = safe;
  std::string result;
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    const bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    const size_t length = is_control ? 0 : bytes;
    result += length > 0 ? std::string(text.substr(0, length)) : fmt::format("\\x{:02x}", text[0] & 0xff);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

}  // namespace patchfeed
