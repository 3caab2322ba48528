#pragma once

#include <memory>

#include "cache/file.h"

namespace patchfeed {

struct CsvHeader {
  char delimiter = ',';
  int64_t line = 1;
  size_t id_column = 0;
  bool names_id = false;
};

// Judges by the first rows. Throws kData if there is no header, or if it cannot be told from a row of data.
CsvHeader find_header(const std::shared_ptr<const File>& file);

}  // namespace patchfeed
