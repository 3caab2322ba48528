#pragma once

#include <optional>
#include <string>
#include <vector>

#include "storage/file.h"

namespace patchfeed {

// Reads a table with a header, a row at a time, as spreadsheets save it: UTF-8 or UTF-16, with commas, semicolons, tabs
// or bars, with quotes, any line ending, blank rows, and perhaps a title above. Faults are kData, and name the line.
class CsvReader {
 public:
  explicit CsvReader(std::shared_ptr<const File> file);

  // Trimmed, in their own case.
  [[nodiscard]] const std::vector<std::string>& header() const { return header_; }
  // The column named id, else subject or case, with or without "_id"; else the first that has a name.
  [[nodiscard]] size_t id_column() const { return id_column_; }
  // By name, in any case. `key` is the spec's key that asks for it.
  [[nodiscard]] size_t column(const std::string& name, std::string_view key) const;

  // Moves to the next row that is not blank. False at the end.
  bool next();
  [[nodiscard]] const std::string& text(size_t column) const { return cells_[column]; }
  [[nodiscard]] bool is_number(size_t column) const;
  // NaN for a cell that is blank, or says that its value is missing.
  double number(size_t column);
  [[nodiscard]] bool is_missing(size_t column) const;

  // "cases.csv:12"
  [[nodiscard]] std::string where() const;
  [[nodiscard]] int64_t bytes_read() const { return offset_; }

 private:
  enum class Charset { kBytes, kUtf16Little, kUtf16Big };
  void rewind(char delimiter);
  void refill();
  int peek();
  int take();
  void read_quoted(std::string& cell);
  bool read_row();
  // Reads up to and including the header. Says how well the delimiter suits it.
  std::pair<bool, size_t> find_header(char delimiter);

  std::shared_ptr<const File> file_;
  Charset charset_ = Charset::kBytes;
  int64_t first_byte_ = 0;
  char delimiter_ = ',';
  char decimal_mark_ = 0;  // once one has been seen

  int64_t offset_ = 0;
  std::string buffer_;
  size_t position_ = 0;
  int64_t line_ = 1;
  int64_t row_line_ = 1;
  bool probing_ = true;  // another delimiter may make sense of it

  std::vector<std::string> header_;
  size_t id_column_ = 0;
  std::vector<std::string> cells_;
};

// In lower case, with runs of anything but letters and digits as one "_". Columns' names match in this form.
std::string plain_name(std::string_view name);

}  // namespace patchfeed
