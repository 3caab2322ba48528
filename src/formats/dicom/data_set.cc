#include "formats/dicom/data_set.h"

#include <algorithm>
#include <cmath>

#include "base/number.h"
#include "base/text.h"

namespace patchfeed::dicom {
namespace {

// Takes the first record off `records`. False if there is none.
bool next_record(std::string_view& records, Tag& tag, std::string_view& value) {
  RecordHead head;
  if (records.size() < sizeof(head)) return false;
  std::memcpy(&head, records.data(), sizeof(head));
  tag = head.tag;
  value = records.substr(sizeof(head), head.size);
  records.remove_prefix(sizeof(head) + value.size());
  return true;
}

}  // namespace

void DataSet::for_each_record(FunctionRef<void(Tag, std::string_view)> visit) const {
  Tag tag{};
  for (std::string_view rest = records_, value; next_record(rest, tag, value);) visit(tag, value);
}

std::optional<std::string_view> DataSet::bytes(Tag tag) const {
  Tag found{};
  for (std::string_view rest = records_, value; next_record(rest, found, value);) {
    if (found == tag) return value;
  }
  return std::nullopt;
}

std::string_view DataSet::text(Tag tag) const {
  constexpr std::string_view kPadding(" \0", 2);
  std::string_view value = bytes(tag).value_or("");
  value.remove_prefix(std::min(value.find_first_not_of(kPadding), value.size()));
  return value.substr(0, value.find_last_not_of(kPadding) + 1);
}

std::string DataSet::name(Tag tag) const {
  constexpr size_t kMaxBytes = 256;
  const std::string_view value = text(tag).substr(0, kMaxBytes);
  if (printable(value) == value) return std::string(value);
  std::string utf8;
  for (const char letter : value) {
    const auto code = static_cast<uint8_t>(letter);
    if (code >= 0x80) utf8 += static_cast<char>(0xc0 | code >> 6);
    utf8 += static_cast<char>(code >= 0x80 ? code & 0xbf : code);
  }
  return printable(utf8);
}

bool DataSet::for_each_number(Tag tag, FunctionRef<void(double)> visit) const {
  // No measure comes near it, and sums and products of a few such stay finite.
  constexpr double kLargest = 1e30;
  for (std::string_view rest = text(tag); !rest.empty();) {
    std::string_view word = rest.substr(0, rest.find('\\'));
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    std::optional<double> value = parse_number<double>(word);
    if (!value) {
      // Some writers follow their locale.
      std::string dotted(word);
      std::ranges::replace(dotted, ',', '.');
      value = parse_number<double>(dotted);
    }
    if (!value || !(std::abs(*value) < kLargest)) return false;
    visit(*value);
  }
  return true;
}

std::vector<double> DataSet::numbers(Tag tag, size_t count) const {
  std::vector<double> values;
  const bool are_numbers = for_each_number(tag, [&](double value) {
    if (values.size() <= count) values.push_back(value);
  });
  if (!are_numbers || values.size() != count) values.clear();
  return values;
}

std::optional<double> DataSet::number(Tag tag) const {
  const std::vector<double> values = numbers(tag, 1);
  return values.empty() ? std::nullopt : std::optional(values[0]);
}

void DataSet::for_each_item(Tag sequence, FunctionRef<void(const DataSet&)> visit) const {
  DataSet(bytes(sequence).value_or("")).for_each_record([&](Tag, std::string_view item) { visit(DataSet(item)); });
}

DataSet DataSet::first_item(Tag sequence) const {
  return DataSet(DataSet(bytes(sequence).value_or("")).bytes(Tag::kItem).value_or(""));
}

}  // namespace patchfeed::dicom
