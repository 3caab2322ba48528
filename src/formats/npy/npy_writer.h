#pragma once

#include <string>

#include "base/box.h"
#include "formats/writing/raw_file.h"
#include "formats/writing/staging.h"
#include "patchfeed/dtype.h"

namespace patchfeed {

// Writes an NPY file that appears only when finished. All methods throw kResources.
class NpyWriter {
 public:
  NpyWriter(const std::string& path, DType dtype, int rank);

  // `elements` is dense. Of the array's `shape`, the first length may grow from call to call.
  void write(const View& elements, const Coords& shape);
  void finish(const Coords& shape);

 private:
  [[nodiscard]] RawArray array(const Coords& shape) const;

  std::string path_;
  DType dtype_;
  int64_t header_size_;
  OutputFile file_;
};

}  // namespace patchfeed
