#include "formats/slice_order.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <string_view>
#include <tuple>

#include "base/error.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kSeparate = "give each channel, time or stack a folder of its own";

struct Slice {
  std::string_view name;
  std::string text;  // in lower case and with no extension, with a slash for each number
  std::vector<long double> numbers;
};

Slice slice_named(std::string_view name, bool has_decimals) {
  Slice slice{name};
  for (std::string_view rest = name.substr(0, name.rfind('.')); !rest.empty();) {
    const auto digits_end = [&](size_t from) { return std::min(rest.find_first_not_of(kDigits, from), rest.size()); };
    size_t length = digits_end(0);
    if (has_decimals && length > 0 && rest.substr(length).starts_with('.') && digits_end(length + 1) > length + 1) {
      length = digits_end(length + 1);
    }
    if (length > 0) slice.numbers.push_back(parse_number<long double>(rest.substr(0, length)).value_or(0));
    slice.text += length > 0 ? "/" : lowercase(rest.substr(0, 1));
    rest.remove_prefix(std::max<size_t>(length, 1));
  }
  return slice;
}

// The first slice that does not follow the one before it by the least step of this number; 0 if all do.
size_t first_gap(const std::vector<Slice>& slices, size_t number) {
  const auto step_to = [&](size_t i) { return slices[i].numbers[number] - slices[i - 1].numbers[number]; };
  long double least = step_to(1);
  for (size_t i = 2; i < slices.size(); ++i) least = std::min(least, step_to(i));
  for (size_t i = 1; i < slices.size(); ++i) {
    // Positions that were rounded for the name step a little unevenly.
    if (step_to(i) > 1.25L * least) return i;
  }
  return 0;
}

// Why these slices, which are sorted, are not one stack.
std::optional<std::string> fault_of(const std::vector<Slice>& slices) {
  const auto between = [&](size_t i) { return fmt::format("{} and {}", slices[i - 1].name, slices[i].name); };
  for (size_t i = 1; i < slices.size(); ++i) {
    if (slices[i].text != slices[i - 1].text) {
      return fmt::format("the names {} differ in more than a number, so they are not slices of one stack; {}",
                         between(i), kSeparate);
    }
    if (slices[i].numbers == slices[i - 1].numbers) return fmt::format("{} are the same slice; remove one", between(i));
  }
  // A name may hold further numbers that rise with the slice's own, such as a time stamp. One that changes and yet
  // repeats counts something else.
  std::optional<size_t> gap;
  for (size_t number = 0; number < slices[0].numbers.size(); ++number) {
    std::vector<long double> values;
    values.reserve(slices.size());
    for (const Slice& slice : slices) values.push_back(slice.numbers[number]);
    const bool rises = std::ranges::adjacent_find(values, std::greater_equal()) == values.end();
    if (rises && gap != 0) gap = first_gap(slices, number);
    std::ranges::sort(values);
    if (values.front() != values.back() && std::ranges::adjacent_find(values) != values.end()) {
      gap.reset();
      break;
    }
  }
  if (gap == 0) return std::nullopt;
  if (gap) {
    return fmt::format("a slice is missing between {}; add it, or number the slices evenly if none is", between(*gap));
  }
  return fmt::format("the names from {} to {} count more than one thing, such as slices and channels; {}",
                     slices.front().name, slices.back().name, kSeparate);
}

}  // namespace

void sort_slices(std::vector<std::string>& names, const std::string& folder) {
  if (names.size() < 2) return;
  std::optional<std::string> fault;
  for (const bool has_decimals : {false, true}) {
    std::vector<Slice> slices;
    slices.reserve(names.size());
    for (const std::string& name : names) slices.push_back(slice_named(name, has_decimals));
    std::ranges::sort(slices, {}, [](const Slice& one) { return std::tie(one.text, one.numbers, one.name); });
    if (std::optional<std::string> own = fault_of(slices)) {
      if (!fault) fault = std::move(own);
      continue;
    }
    std::vector<std::string> sorted;
    sorted.reserve(slices.size());
    for (const Slice& slice : slices) sorted.emplace_back(slice.name);
    names = std::move(sorted);
    return;
  }
  fail(ErrorCode::kData, "{}: {}", folder, *fault);
}

}  // namespace patchfeed
