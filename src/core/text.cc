#include "core/text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>

#include "core/box.h"
#include "core/error.h"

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

// Bytes in the printable character that starts `text`, or 0 if none does.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const auto length = static_cast<size_t>(__builtin_clz(~(unsigned{lead} << 24U)));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  unsigned code = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6U | (text[i] & 0x3fU);
  }
  constexpr std::array<unsigned, 5> kSmallest{0, 0, 0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return code >= kSmallest.at(length) && code <= 0x10ffff && !surrogate ? length : 0;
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
  double value = -1;
  const char* rest = std::from_chars(text.begin(), text.end(), value, std::chars_format::fixed).ptr;
  std::string unit;
  for (const char letter : std::string_view(rest, text.end())) {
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
  std::string result;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    result += length > 0 ? std::string(text.substr(0, length)) : fmt::format("\\x{:02x}", text[0] & 0xff);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

}  // namespace patchfeed
