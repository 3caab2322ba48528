#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/parallel.h"
#include "catalog/csv_rows.h"

namespace patchfeed {

// Whether a cell is blank, or says that its value is missing.
bool is_missing_cell(std::string_view cell);
// With a point or a comma before its decimals.
std::optional<double> number_in_cell(std::string cell);
// The mark in a number such as "1,234" or "1.234", which is a thousand to some and one to others; else 0.
char ambiguous_mark(std::string_view number);

// Which mark a table has before its decimals. All of its rows count, so no choice of rows or columns changes a number.
class DecimalRule {
 public:
  // Reads the rest of `rows`.
  DecimalRule(CsvRows& rows, size_t columns, size_t id_column, Heartbeat heartbeat);

  // The one that the table's numbers show. If they show none or both, the one that goes with its delimiter.
  [[nodiscard]] char mark() const { return mark_; }
  // Whether a number of this column shows the other mark.
  [[nodiscard]] bool is_broken_in(size_t column) const {
    return mark_ == '.' ? shown_[column].comma : shown_[column].point;
  }

 private:
  struct Shown {
    bool point = false;
    bool comma = false;
    int64_t votes = 0;  // numbers less other text
  };
  std::vector<Shown> shown_;
  char mark_;
};

}  // namespace patchfeed
