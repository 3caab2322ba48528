#include "catalog/path_pattern.h"

#include <algorithm>

#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"
#include "base/url.h"

namespace patchfeed {
namespace {

using Kind = PatternPiece::Kind;

// The length of the key that `text` starts with, braces included, or 0. Other braces are plain text.
size_t key_length(std::string_view text) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  if (text.size() < 3 || text[0] != '{' || !is_letter(text[1])) return 0;
  size_t end = 2;
  while (end < text.size() && (is_letter(text[end]) || text[end] == '_' || (text[end] >= '0' && text[end] <= '9'))) {
    ++end;
  }
  return end < text.size() && text[end] == '}' ? end + 1 : 0;
}

// A name for what belongs to one pattern, which no key can have.
std::string tag_of(char mark, std::string_view pattern) { return mark + Digest().add(pattern).hex().substr(0, 8); }

bool is_whole_path(std::string_view value) { return value.starts_with('/') || is_url(value); }

// Takes the values of its stars off `stars`.
std::string fill(std::string_view pattern, const std::string& id, std::string_view keys,
                 std::optional<std::string_view>& stars) {
  std::string filled;
  for (const PatternPiece& piece : pieces_of(pattern)) {
    if (piece.kind == Kind::kText || (piece.kind == Kind::kStar && !stars)) {
      filled += piece.text;
    } else if (piece.kind == Kind::kStar) {
      const std::string_view value = stars->substr(0, stars->find('/'));
      filled += value;
      stars->remove_prefix(std::min(stars->size(), value.size() + 1));
    } else if (const std::optional<std::string_view> value = value_of_key(keys, piece.text)) {
      if (filled.ends_with('/') && is_whole_path(*value)) filled.clear();
      filled += value->substr(value->starts_with("./") ? 2 : 0);
    } else {
      filled += piece.text == kIdKey ? id : "{" + std::string(piece.text) + "}";
    }
  }
  return filled;
}

}  // namespace

std::vector<PatternPiece> pieces_of(std::string_view pattern) {
  std::vector<PatternPiece> pieces;
  size_t text_start = 0;
  for (size_t at = pattern.find_first_of("{*"); at != pattern.npos; at = pattern.find_first_of("{*", at + 1)) {
    const size_t length = pattern[at] == '*' ? 1 : key_length(pattern.substr(at));
    if (length == 0) continue;
    if (at > text_start) pieces.push_back({Kind::kText, pattern.substr(text_start, at - text_start)});
    pieces.push_back(length == 1 ? PatternPiece{Kind::kStar, "*"}
                                 : PatternPiece{Kind::kKey, pattern.substr(at + 1, length - 2)});
    text_start = at + length;
  }
  if (text_start < pattern.size()) pieces.push_back({Kind::kText, pattern.substr(text_start)});
  return pieces;
}

bool has_id(const std::string& pattern) { return !keys_in(pattern).empty(); }

std::vector<std::string> keys_in(std::string_view pattern) {
  std::vector<std::string> keys;
  for (const PatternPiece& piece : pieces_of(pattern)) {
    if (piece.kind == Kind::kKey && piece.text != kClassKey && std::ranges::count(keys, piece.text) == 0) {
      keys.emplace_back(piece.text);
    }
  }
  return keys;
}

bool has_star(std::string_view pattern) { return pattern.find('*') != pattern.npos; }

bool has_class(std::string_view pattern) { return pattern.find("{class}") != pattern.npos; }

std::string with_class(std::string_view pattern, std::string_view name) {
  constexpr std::string_view kClass = "{class}";
  std::string filled(pattern);
  for (size_t at = filled.find(kClass); at != filled.npos; at = filled.find(kClass, at + name.size())) {
    filled.replace(at, kClass.size(), name);
  }
  return filled;
}

// Each entry is a key and a value, and both end in a zero byte.
void PathKeys::set(std::string_view key, std::string_view value) {
  // A bucket's listing or a table may have one, though no path that can be opened does.
  if (value.find('\0') != value.npos) {
    fail(ErrorCode::kData, "{}: this part of a path has a NUL character; rename or remove what it names",
         printable(value));
  }
  packed_.append(key).append(1, '\0').append(value).append(1, '\0');
}

void PathKeys::set_stars(std::string_view pattern, const std::vector<std::string>& values) {
  std::string joined;
  for (const std::string& value : values) joined += value + "/";
  if (!values.empty()) set(tag_of('*', pattern), joined);
}

void PathKeys::set_absent(std::string_view pattern) { set(tag_of('?', pattern), ""); }

void PathKeys::set_model(std::string_view pattern, const ArrayName& model) { set(tag_of('@', pattern), model.text()); }

bool has_absent(std::string_view packed) {
  return packed.starts_with('?') || packed.find(std::string_view("\0?", 2)) != packed.npos;
}

std::optional<std::string_view> value_of_key(std::string_view packed, std::string_view key) {
  while (!packed.empty()) {
    const size_t key_end = packed.find('\0');
    const size_t value_end = packed.find('\0', key_end + 1);
    if (value_end == packed.npos) break;
    if (packed.substr(0, key_end) == key) return packed.substr(key_end + 1, value_end - key_end - 1);
    packed.remove_prefix(value_end + 1);
  }
  return std::nullopt;
}

Located locate(const Roots& roots, const std::string& pattern, const std::string& id, std::string_view keys) {
  std::optional<std::string_view> stars;
  if (!keys.empty()) {
    if (has_absent(keys) && value_of_key(keys, tag_of('?', pattern))) {
      return {ArrayName::parse(std::string(value_of_key(keys, tag_of('@', pattern)).value_or(""))), true};
    }
    stars = value_of_key(keys, tag_of('*', pattern));
  }
  ArrayName name = ArrayName::parse(pattern);
  name.file = fill(name.file, id, keys, stars);
  name.inner = fill(name.inner, id, keys, stars);
  // A manifest's cell may name an array in a container.
  if (name.inner.empty() && keys.find(":/") != keys.npos) name = ArrayName::parse(name.file);
  name.file = roots.expand(name.file);
  return {std::move(name)};
}

}  // namespace patchfeed
