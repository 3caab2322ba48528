#include "catalog/csv_header.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "catalog/csv.h"

namespace patchfeed {
namespace {

constexpr size_t kMaxTitleRows = 20;
constexpr size_t kRowsToJudgeBy = 100;
constexpr int64_t kBytesToJudgeBy = kMiB;
constexpr std::array<std::string_view, 5> kIdNames{"id", "subject", "subject_id", "case", "case_id"};

using Rows = std::span<const CsvRow>;

std::optional<size_t> find_id(const CsvRow& row) {
  for (const std::string_view name : kIdNames) {
    const auto found = std::ranges::find(row.cells, name, plain_name);
    if (found != row.cells.end()) return found - row.cells.begin();
  }
  return std::nullopt;
}

// "case" and "subject" are also everyday values of a column.
bool says_id(const std::string& cell) { return plain_name(cell).ends_with("id"); }
bool is_number(const std::string& cell) { return number_in_cell(cell).has_value(); }
bool is_wide(const CsvRow& row) { return std::ssize(row.cells) - std::ranges::count(row.cells, "") > 1; }
size_t first_filled(const CsvRow& row) {
  return std::ranges::find_if_not(row.cells, &std::string::empty) - row.cells.begin();
}
// Up to its last cell that is not blank.
size_t width_of(const CsvRow& row) {
  return row.cells.rend() - std::find_if(row.cells.rbegin(), row.cells.rend(), [](auto& c) { return !c.empty(); });
}

// With every run of digits as one 0, so that "scan_07" and "scan_112" are alike.
std::string pattern_of(const std::string& cell) {
  std::string pattern;
  for (const char c : cell) {
    if (c < '0' || c > '9') {
      pattern += c;
    } else if (!pattern.ends_with('0')) {
      pattern += '0';
    }
  }
  return pattern;
}

// Files that were joined repeat their header, which does not count.
bool recurs(const CsvRow& row, size_t column, Rows below) {
  const std::string pattern = pattern_of(row.cells[column]);
  return std::ranges::any_of(below, [&](const CsvRow& other) {
    return column < other.cells.size() && other.cells != row.cells && pattern_of(other.cells[column]) == pattern;
  });
}

bool looks_like_data(const CsvRow& row, Rows below) {
  const std::optional<size_t> id = find_id(row);
  const size_t first = first_filled(row);
  if (id && recurs(row, *id, below)) return true;
  const bool is_numbered = row.cells[first].find_first_of("0123456789") != std::string::npos;
  if (recurs(row, first, below) && (is_numbered || !id || !says_id(row.cells[*id]))) return true;
  // Beside a clear name for the id, numbers may be names too: "id,2023,2024".
  if (id && (*id == first || says_id(row.cells[*id]))) return is_number(row.cells[first]);
  return std::ranges::any_of(row.cells, is_number);
}

// Whether the row has a word above a column of numbers.
bool heads_numbers(const CsvRow& row, Rows below) {
  for (size_t column = 0; column < row.cells.size(); ++column) {
    if (is_missing_cell(row.cells[column]) || is_number(row.cells[column])) continue;
    int votes = 0;
    for (const CsvRow& other : below) {
      if (column >= other.cells.size() || is_missing_cell(other.cells[column])) continue;
      votes += is_number(other.cells[column]) ? 1 : -1;
    }
    if (votes > 0) return true;
  }
  return false;
}

// Counts the signs that `row` is the header, and that the rows above are a title though some have several cells. Any
// one sign can be met by a row of data, so it takes two.
int signs_of_header(Rows above, const CsvRow& row, Rows below) {
  const bool wider = std::ranges::all_of(above, [&](const CsvRow& title) { return width_of(title) < width_of(row); });
  const std::optional<size_t> id = find_id(row);
  if (!id) return wider && heads_numbers(row, below) ? 2 : 0;
  const auto has_fewer_cells = [&](const CsvRow& title) { return title.cells.size() < width_of(row); };
  const auto is_data = [&](const CsvRow& title) {
    return width_of(title) == width_of(row) && recurs(title, first_filled(title), below);
  };
  const std::array signs{wider, std::ranges::all_of(above, has_fewer_cells), *id == first_filled(row),
                         says_id(row.cells[*id]), heads_numbers(row, below)};
  const auto count = static_cast<int>(std::ranges::count(signs, true));
  return std::ranges::any_of(above, is_data) ? std::min(count, 1) : count;
}

// The start of a file as one delimiter splits it.
class Reading {
 public:
  Reading(const std::shared_ptr<const File>& file, char delimiter) : delimiter_(delimiter) {
    CsvRows reader(file, delimiter, true);
    for (CsvRow row; rows_.size() < kRowsToJudgeBy && reader.bytes_read() <= kBytesToJudgeBy && reader.next(row);) {
      if (!row.cells[0].starts_with("sep=")) rows_.push_back(row);
    }
    choose_header();
  }

  // Higher for the delimiter that suits the file better.
  [[nodiscard]] std::tuple<bool, bool, ptrdiff_t, bool, bool> fit() const {
    if (rows_.empty()) return {};
    const CsvRow& row = rows_[header_];
    const Rows table = Rows(rows_).subspan(header_);
    const auto is_split = [](const CsvRow& one) { return one.cells.size() > 1; };
    const ptrdiff_t split_rows = std::ranges::find_if_not(table, is_split) - table.begin();
    // Commas also occur in text and numbers, so they lose a tie unless the table has one column.
    return {true, is_wide(row) && find_id(row) == first_filled(row), split_rows, find_id(row).has_value(),
            (delimiter_ == ',') == (split_rows == 0)};
  }

  [[nodiscard]] CsvHeader header(const std::string& name) const {
    if (rows_.empty()) {
      fail(ErrorCode::kData, "{}: holds no table; write a header that starts with id, and a row for each", name);
    }
    const CsvRow& row = rows_[header_];
    if (rival_) {
      fail(ErrorCode::kData,
           "{}:{}: either this line or line {} could be the header; make the header the first line, and name the "
           "subjects' column id",
           name, row.line, rows_[*rival_].line);
    }
    if (looks_like_data(row, below(header_))) {
      fail(ErrorCode::kData, "{}:{}: has no header; add a first row that names the columns, starting with id", name,
           row.line);
    }
    const std::optional<size_t> id = find_id(row);
    return {delimiter_, row.line, id.value_or(first_filled(row)), id.has_value()};
  }

 private:
  [[nodiscard]] Rows below(size_t row) const { return Rows(rows_).subspan(row + 1); }

  // The header is the first row of several cells, unless another shows that it is.
  void choose_header() {
    const Rows top = Rows(rows_).first(std::min(rows_.size(), kMaxTitleRows + 1));
    const size_t first_wide = std::ranges::find_if(top, is_wide) - top.begin();
    header_ = first_wide < top.size() ? first_wide : 0;
    for (size_t at = 0; at < top.size(); ++at) {
      const CsvRow& row = top[at];
      if (looks_like_data(row, below(at))) continue;
      if (at <= header_) {
        // A title may be the one word "Subject".
        const bool is_title = at < header_ && find_id(top[header_]) && !looks_like_data(top[header_], below(header_));
        if (!find_id(row) || is_title) continue;
        header_ = at;
        return;
      }
      const int signs = signs_of_header(top.first(at), row, below(at));
      if (signs == 0) continue;
      rival_ = signs == 1 ? std::optional(at) : std::nullopt;
      if (signs == 1) continue;
      header_ = at;
      if (find_id(row)) return;
    }
  }

  char delimiter_;
  std::vector<CsvRow> rows_;
  size_t header_ = 0;
  std::optional<size_t> rival_;  // a later row that may be the header as well
};

}  // namespace

CsvHeader find_header(const std::shared_ptr<const File>& file) {
  const std::string head = file->read_text(0, 4);
  if (head == "PK\x03\x04" || head == "\xd0\xcf\x11\xe0" || head.starts_with("\x1f\x8b")) {
    fail(ErrorCode::kData, "{}: is a workbook or an archive; save the table as CSV", file->name());
  }
  Reading best(file, ',');
  for (const char delimiter : {';', '\t', '|'}) {
    if (Reading other(file, delimiter); other.fit() > best.fit()) best = std::move(other);
  }
  return best.header(file->name());
}

}  // namespace patchfeed
