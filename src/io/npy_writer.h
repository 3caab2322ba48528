#pragma once

#include <span>
#include <string>

#include "core/box.h"
#include "core/pending_file.h"
#include "patchfeed/dtype.h"

namespace patchfeed {

// Writes an NPY file that appears only when finished. All methods throw kResources.
class NpyWriter {
 public:
  NpyWriter(const std::string& path, DType dtype, int rank);

  // `offset` counts bytes from the first element.
  void write(int64_t offset, std::span<const std::byte> elements);
  void finish(const Coords& shape);

 private:
  [[noreturn]] void fail_to_write() const;

  std::string path_;
  DType dtype_;
  int64_t header_size_;
  PendingFile file_;
};

}  // namespace patchfeed
