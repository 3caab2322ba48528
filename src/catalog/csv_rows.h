#pragma once

#include <string>
#include <vector>

#include "base/unicode.h"
#include "cache/file.h"

namespace patchfeed {

struct CsvRow {
  std::vector<std::string> cells;  // trimmed; never none
  int64_t line = 1;
};

// Splits a text file into rows of cells, with quotes and any line ending. Faults are kData, and name the line.
class CsvRows {
 public:
  // A probe tries a delimiter out, so it takes a quote that is never closed for the end of the rows.
  CsvRows(std::shared_ptr<const File> file, char delimiter, bool is_probe = false)
      : file_(std::move(file)), decoder_(file_->name()), delimiter_(delimiter), is_probe_(is_probe) {}

  // Reads the next row that is not blank. False at the end.
  bool next(CsvRow& row);
  // Reads up to and including the row that starts on `line`.
  void skip_to(int64_t line, CsvRow& row);

  [[nodiscard]] char delimiter() const { return delimiter_; }
  [[nodiscard]] int64_t bytes_read() const { return offset_; }

 private:
  int peek();
  int take();
  bool read_quoted(std::string& cell, int64_t line);
  bool read_row(CsvRow& row);

  std::shared_ptr<const File> file_;
  TextDecoder decoder_;
  char delimiter_;
  bool is_probe_;
  int64_t offset_ = 0;
  std::string buffer_;
  size_t position_ = 0;
  int64_t line_ = 1;
};

}  // namespace patchfeed
