#include "catalog/deal.h"

#include <utf8proc.h>

#include <clocale>
#include <cmath>
#include <cstdlib>
#include <cwctype>
#include <memory>
#include <numeric>

#include "base/error.h"
#include "base/random.h"
#include "base/unicode.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }

// Unicode's cases and spaces, whatever the user's locale.
locale_t unicode_locale() {
  static const auto locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (locale == nullptr) fail(ErrorCode::kResources, "subjects.group: needs the locale C.UTF-8; install it");
  return locale;
}

// macOS writes ü as u and a mark, where others write one character. Text that is not UTF-8 stays as it is.
std::string composed(std::string_view text) {
  utf8proc_uint8_t* made = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                                             &made, static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(made, std::free);
  return size < 0 ? std::string(text) : std::string(reinterpret_cast<const char*>(made), size);
}

GroupKey without_case_or_spaces(std::string_view text) {
  constexpr std::u32string_view kNoBreakSpaces = U"\u00a0\u2007\u202f";
  GroupKey key;
  while (!text.empty()) {
    const Character next = first_character(text);
    const char32_t code = next.bytes > 0 ? next.code : static_cast<unsigned char>(text[0]);
    text.remove_prefix(std::max<size_t>(next.bytes, 1));
    if (iswspace_l(code, unicode_locale()) != 0 || kNoBreakSpaces.find(code) != std::u32string_view::npos) continue;
    key += static_cast<char32_t>(towlower_l(towupper_l(code, unicode_locale()), unicode_locale()));
  }
  return key;
}

// One spelling for +7, 7.0, 7,0 and 7e0. It works on the digits, since a double would merge long ids.
std::string plain_number(const std::string& text) {
  std::string plain = text;
  const std::vector<std::string_view> runs = split(text, ',');
  const bool has_thousands = runs.size() > 1 && runs[0].size() <= 3 &&
                             std::all_of(runs.begin() + 1, runs.end(), [](auto run) { return run.size() == 3; });
  if (has_thousands) std::erase(plain, ',');
  std::ranges::replace(plain, ',', '.');
  const std::optional<double> value = parse_number<double>(plain);
  if (!value) return text;
  if (*value == std::trunc(*value) && std::abs(*value) < 0x1p53) return std::to_string(static_cast<int64_t>(*value));
  if (plain.find('.') != std::string::npos && plain.find('e') == std::string::npos) {
    plain.erase(plain.find_last_not_of('0') + 1);
    if (plain.ends_with('.')) plain.pop_back();
  }
  return plain.substr(plain.starts_with('+') ? 1 : 0);
}

GroupKey without_leading_zeros(const GroupKey& text) {
  GroupKey key;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool starts_number = key.empty() || (!is_digit(key.back()) && key.back() != '.');
    if (text[i] != '0' || !starts_number || !is_digit(text[i + 1])) key += text[i];
  }
  return key;
}

// P-01 is P01. Between digits a mark may matter, as in 1.5 or 1-12.
GroupKey without_marks_beside_letters(const GroupKey& text) {
  const auto is_letter = [&](size_t at) { return at < text.size() && iswalpha_l(text[at], unicode_locale()) != 0; };
  GroupKey key;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_mark = std::u32string_view(U"-_.").find(text[i]) != std::u32string_view::npos;
    if (!is_mark || !(is_letter(i - 1) || is_letter(i + 1))) key += text[i];
  }
  return key;
}

uint64_t word_of(const DealSpec& deal, const GroupKey& key) {
  uint64_t hash = 0;
  for (const char32_t code : key) hash = nth_word(hash, code);
  return draw(deal.seed, DrawStream::kSplit, 0, static_cast<int64_t>(hash), 1)[0];
}

// For each of a split's places, the sum of the shares up to and including its own.
std::vector<double> running_shares(const DealSpec& deal) {
  std::vector<double> sums;
  sums.reserve(deal.split.size());
  for (const auto& [name, share] : deal.split) sums.push_back(share + (sums.empty() ? 0 : sums.back()));
  return sums;
}

}  // namespace

GroupKey key_of_id(std::string_view id) {
  GroupKey key;
  for (const char byte : composed(id)) key += static_cast<unsigned char>(byte);
  return key;
}

GroupKey key_of_group(std::string_view value) {
  GroupKey key = without_case_or_spaces(composed(value));
  if (std::ranges::all_of(key, [](char32_t code) { return code < 0x80; })) {
    key = key_of_id(plain_number(std::string(key.begin(), key.end())));
  }
  return without_leading_zeros(without_marks_beside_letters(key));
}

int64_t place_by_key(const DealSpec& deal, const GroupKey& key) {
  const uint64_t word = word_of(deal, key);
  if (deal.fold) return below(word, deal.folds);
  const std::vector<double> sums = running_shares(deal);
  return std::upper_bound(sums.begin(), sums.end() - 1, unit(word) * sums.back()) - sums.begin();
}

std::string name_of_place(const DealSpec& deal, int64_t place) {
  return deal.fold ? std::to_string(place) : std::next(deal.split.begin(), place)->first;
}

std::string place_in_cell(const DealSpec& deal, const std::string& cell, const std::string& where) {
  if (deal.fold) {
    // A column of numbers with a gap comes back from pandas as 1.0.
    const int64_t fold = parse_number<int64_t>(plain_number(cell)).value_or(-1);
    if (fold >= 0 && (deal.folds == 0 || fold < deal.folds)) return std::to_string(fold);
    fail(ErrorCode::kData, "{}: {} is '{}', which is no fold; give a number from 0{}", where, deal.column, cell,
         deal.folds == 0 ? "" : fmt::format(" to {}, or set subjects.folds to their count", deal.folds - 1));
  }
  if (deal.split.empty()) return lowercase(cell);
  if (deal.split.contains(cell)) return cell;
  std::vector<std::string> names;
  for (const auto& [name, share] : deal.split) {
    if (lowercase(name) == lowercase(cell)) return name;
    names.push_back(name);
  }
  fail(ErrorCode::kData, "{}: {} is '{}', which is no part of subjects.split; give one of {}", where, deal.column, cell,
       list_text(names));
}

bool is_in_part(const DealSpec& deal, const std::string& place_name, const std::string& part) {
  if (deal.fold) return (place_name == std::to_string(*deal.fold)) == (part == "val");
  return place_name == (deal.split.empty() ? lowercase(part) : part);
}

void deal_in_turn(const DealSpec& deal, std::span<Group> groups) {
  const Permutation shuffle(std::ssize(groups), draw(deal.seed, DrawStream::kSplit, 0, 0));
  const std::vector<double> sums = running_shares(deal);
  const auto end_of = [&](double sum) {
    return static_cast<int64_t>(std::floor(sum / sums.back() * static_cast<double>(groups.size()) + 0.5));
  };
  for (int64_t number = 0; number < std::ssize(groups); ++number) {
    const int64_t turn = shuffle(number);
    groups[number].place =
        deal.fold ? turn % deal.folds : std::ranges::upper_bound(sums, turn, {}, end_of) - sums.begin();
  }
}

void deal_to_shortest(const DealSpec& deal, std::span<Group> groups) {
  std::vector<double> shares(deal.folds, 1);
  for (const auto& [name, share] : deal.split) shares.push_back(share);
  // The subjects in each place.
  using Counts = std::map<int64_t, int64_t>;
  Counts overall;
  std::map<GroupKey, Counts> by_stratum;
  const auto count = [&](const Group& group) {
    overall[*group.place] += group.subjects;
    by_stratum[group.stratum][*group.place] += group.subjects;
  };
  std::vector<Group*> waiting;
  for (Group& group : groups) {
    if (group.place) count(group);
    if (!group.place) waiting.push_back(&group);
  }
  // Large groups go first, so that small ones can even out what they leave.
  std::ranges::sort(waiting, {}, [&](const Group* group) {
    return std::tuple(group->stratum, -group->subjects, word_of(deal, group->key), group->key);
  });
  std::vector<int64_t> places(shares.size());
  std::iota(places.begin(), places.end(), 0);
  const double total_share = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (Group* group : waiting) {
    Counts& own = by_stratum[group->stratum];
    int64_t of_stratum = group->subjects;
    for (const auto& [place, subjects] : own) of_stratum += subjects;
    // Where the stratum has its shares to within a subject, the totals decide. So small strata spread out too.
    group->place = *std::ranges::min_element(places, {}, [&](int64_t place) {
      const double due = shares[place] / total_share * static_cast<double>(of_stratum);
      return std::pair(std::floor(static_cast<double>(own[place]) - due + 1e-9),
                       (static_cast<double>(overall[place]) + 0.5) / shares[place]);
    });
    count(*group);
  }
}

}  // namespace patchfeed
