#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "catalog/csv_header.h"
#include "catalog/csv_numbers.h"
#include "catalog/csv_rows.h"

namespace patchfeed {

// Reads a table with a header, a row at a time, as spreadsheets save it: UTF-8 or UTF-16, with commas, semicolons, tabs
// or bars, with quotes, any line ending, blank rows, and perhaps a title above. Faults are kData, and name the line.
class CsvReader {
 public:
  // `heartbeat` is called while number() reads the whole file, which it does at most once.
  explicit CsvReader(
      std::shared_ptr<const File> file, std::function<void()> heartbeat = [] {});

  // Trimmed, in their own case.
  [[nodiscard]] const std::vector<std::string>& header() const { return names_; }
  // The column named id, else subject or case, with or without "_id"; else the first that has a name.
  [[nodiscard]] size_t id_column() const { return header_.id_column; }
  // Whether that column has one of those names.
  [[nodiscard]] bool names_id() const { return header_.names_id; }
  // By name, in any case. `key` is the spec's key that asks for it.
  [[nodiscard]] size_t column(const std::string& name, std::string_view key) const;

  // Moves to the next row that is not blank. False at the end.
  bool next();
  [[nodiscard]] const std::string& text(size_t column) const { return row_.cells[column]; }
  [[nodiscard]] bool is_number(size_t column) const { return number_in_cell(text(column)).has_value(); }
  // NaN for a cell that is blank, or says that its value is missing.
  double number(size_t column);
  [[nodiscard]] bool is_missing(size_t column) const { return is_missing_cell(text(column)); }

  // "cases.csv:12"
  [[nodiscard]] std::string where() const;
  [[nodiscard]] int64_t bytes_read() const { return rows_.bytes_read(); }

 private:
  const DecimalRule& decimal_rule();

  std::shared_ptr<const File> file_;
  std::function<void()> heartbeat_;
  CsvHeader header_;
  CsvRows rows_;
  CsvRow row_;
  std::vector<std::string> names_;
  std::optional<DecimalRule> decimal_rule_;  // once a number has needed it
};

// In lower case, with runs of anything but letters and digits as one "_". Columns' names match in this form.
std::string plain_name(std::string_view name);

}  // namespace patchfeed
