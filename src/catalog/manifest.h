#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/storage.h"
#include "catalog/csv.h"
#include "catalog/datalist.h"

namespace patchfeed {

// Reads a table of subjects, a row at a time: a CSV file or a datalist. One that has no ids, but a column of paths,
// gains a last column "id" with the names of those files. The methods are as CsvReader's.
class Manifest {
 public:
  // `path_keys` are the keys of the sources' paths, which may name columns. `heartbeat` is borrowed.
  Manifest(Storage& storage, const std::string& path, const std::vector<std::string>& path_keys, Heartbeat heartbeat);

  [[nodiscard]] const std::vector<std::string>& header() const { return header_; }
  [[nodiscard]] size_t id_column() const { return id_column_; }
  [[nodiscard]] bool names_id() const { return !csv_ || csv_->names_id() || named_after_.has_value(); }
  [[nodiscard]] bool has_column(const std::string& name) const;
  [[nodiscard]] size_t column(const std::string& name, std::string_view key) const;
  // A datalist's lists of subjects; none for a CSV file.
  [[nodiscard]] const std::vector<std::string>& sections() const { return list_.sections; }

  bool next();
  // Goes back to before the first row.
  void rewind();
  [[nodiscard]] const std::string& text(size_t column) const;
  double number(size_t column);
  [[nodiscard]] bool is_missing(size_t column) const { return is_missing_cell(text(column)); }
  [[nodiscard]] std::string where() const;

 private:
  void name_after_files(size_t column, Budget& budget);

  std::shared_ptr<const File> file_;
  Heartbeat heartbeat_;
  std::optional<CsvReader> csv_;
  Datalist list_;
  size_t rows_read_ = 0;  // of the datalist
  std::vector<std::string> header_;
  size_t id_column_ = 0;
  std::optional<size_t> named_after_;  // the column of paths that gives the ids
  bool ids_have_folders_ = false;
  std::string id_;
};

}  // namespace patchfeed
