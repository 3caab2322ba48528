#include "catalog/csv.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/text.h"

namespace patchfeed {

std::string plain_name(std::string_view name) {
  std::string plain;
  for (const char c : name) {
    if (c >= 'A' && c <= 'Z') {
      plain += static_cast<char>(c - 'A' + 'a');
    } else if ((c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || static_cast<unsigned char>(c) > 0x7f) {
      plain += c;
    } else if (!plain.empty() && plain.back() != '_') {
      plain += '_';
    }
  }
  if (plain.ends_with('_')) plain.pop_back();
  return plain;
}

CsvReader::CsvReader(std::shared_ptr<const File> file, std::function<void()> heartbeat)
    : file_(std::move(file)),
      heartbeat_(std::move(heartbeat)),
      header_(find_header(file_)),
      rows_(file_, header_.delimiter) {
  rows_.skip_to(header_.line, row_);
  names_ = row_.cells;
}

bool CsvReader::next() {
  if (!rows_.next(row_)) return false;
  std::vector<std::string>& cells = row_.cells;
  if (!std::all_of(cells.begin() + std::min(std::ssize(names_), std::ssize(cells)), cells.end(),
                   [](const std::string& cell) { return cell.empty(); })) {
    fail(ErrorCode::kData, "{}: has more cells than the header's {}; put quotes around cells that hold '{}'", where(),
         names_.size(), header_.delimiter);
  }
  cells.resize(names_.size());
  if (cells[id_column()].empty()) fail(ErrorCode::kData, "{}: has no id; fill it in, or delete the row", where());
  return true;
}

size_t CsvReader::column(const std::string& name, std::string_view key) const {
  const auto matches = std::ranges::count(names_, plain_name(name), plain_name);
  if (matches == 1) return std::ranges::find(names_, plain_name(name), plain_name) - names_.begin();
  fail(ErrorCode::kData, "{}: has {} column '{}', for {}; its columns are {}", file_->name(),
       matches == 0 ? "no" : "more than one", name, key, list_text(names_));
}

const DecimalRule& CsvReader::decimal_rule() {
  if (!decimal_rule_) {
    CsvRows rows(file_, header_.delimiter);
    CsvRow header;
    rows.skip_to(header_.line, header);
    decimal_rule_.emplace(rows, names_.size(), id_column(), heartbeat_);
  }
  return *decimal_rule_;
}

double CsvReader::number(size_t column) {
  if (is_missing(column)) return std::numeric_limits<double>::quiet_NaN();
  const std::string& cell = text(column);
  const std::optional<double> value = number_in_cell(cell);
  if (!value) {
    fail(ErrorCode::kData, "{}: {} is '{}', not a number; write it plainly, without units or thousands marks", where(),
         names_[column], cell);
  }
  const char mark = ambiguous_mark(cell);
  if (mark != 0 && (mark != decimal_rule().mark() || decimal_rule().is_broken_in(column))) {
    fail(ErrorCode::kData,
         "{}: {} is '{}', which may mean thousands or a fraction; save all numbers plainly, with '{}' before decimals",
         where(), names_[column], cell, decimal_rule().mark());
  }
  return *value;
}

std::string CsvReader::where() const { return fmt::format("{}:{}", file_->name(), row_.line); }

}  // namespace patchfeed
