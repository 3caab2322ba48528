#include "catalog/csv_numbers.h"

#include <algorithm>
#include <array>

#include "base/number.h"

namespace patchfeed {
namespace {

constexpr std::string_view kDigits = "0123456789";

// The decimal mark that a number with thousands marks implies, as in "1,234.5" and "1.234.567"; else 0.
char mark_of_grouped(std::string_view cell) {
  if (cell.starts_with('-')) cell.remove_prefix(1);
  const size_t first = cell.find_first_not_of(kDigits);
  if (first == 0 || first > 3 || (cell[first] != '.' && cell[first] != ',')) return 0;
  const char decimal = cell[first] == '.' ? ',' : '.';
  size_t at = first;
  while (at < cell.size() && cell[at] == cell[first]) {
    const size_t end = std::min(cell.find_first_not_of(kDigits, at + 1), cell.size());
    if (end != at + 4) return 0;
    at = end;
  }
  const bool ends_well =
      at == cell.size() || (cell[at] == decimal && cell.find_first_not_of(kDigits, at + 1) == std::string_view::npos);
  return ends_well ? decimal : '\0';
}

}  // namespace

bool is_missing_cell(std::string_view cell) {
  constexpr std::array<std::string_view, 6> kWords{"", "NA", "N/A", "n/a", "#N/A", "NULL"};
  return std::ranges::count(kWords, cell) > 0;
}

std::optional<double> number_in_cell(std::string cell) {
  constexpr std::string_view kMinusSign = "\u2212";
  if (cell.starts_with(kMinusSign)) cell.replace(0, kMinusSign.size(), "-");
  std::ranges::replace(cell, ',', '.');
  return parse_number<double>(cell);
}

char ambiguous_mark(std::string_view number) {
  const size_t first = number.find_first_of(kDigits);
  const size_t mark = number.find_first_of(".,");
  const bool may_be_grouped = mark != std::string_view::npos && mark > first && mark - first <= 3 &&
                              number[first] != '0' && number.size() == mark + 4 &&
                              number.find_first_not_of(kDigits, mark + 1) == std::string_view::npos;
  return may_be_grouped ? number[mark] : '\0';
}

DecimalRule::DecimalRule(CsvRows& rows, size_t columns, size_t id_column, Heartbeat heartbeat)
    : shown_(columns), mark_(rows.delimiter() == ';' ? ',' : '.') {
  for (CsvRow row; rows.next(row);) {
    heartbeat();
    for (size_t column = 0; column < std::min(columns, row.cells.size()); ++column) {
      const std::string& cell = row.cells[column];
      if (column == id_column || is_missing_cell(cell)) continue;
      const bool is_number = number_in_cell(cell).has_value();
      char mark = is_number ? '\0' : mark_of_grouped(cell);
      if (const size_t at = cell.find_first_of(".,");
          is_number && at != std::string::npos && ambiguous_mark(cell) == 0) {
        mark = cell[at];
      }
      shown_[column].votes += is_number || mark != 0 ? 1 : -1;
      shown_[column].point |= mark == '.';
      shown_[column].comma |= mark == ',';
    }
  }
  // A column of text, such as lists of classes, shows nothing by the few cells that happen to read as numbers.
  const bool point = std::ranges::any_of(shown_, [](const Shown& one) { return one.point && one.votes >= 0; });
  const bool comma = std::ranges::any_of(shown_, [](const Shown& one) { return one.comma && one.votes >= 0; });
  if (point != comma) mark_ = point ? '.' : ',';
}

}  // namespace patchfeed
