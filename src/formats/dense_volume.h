#pragma once

#include <memory>

#include "formats/volume.h"
#include "storage/storage.h"

namespace patchfeed {

// Where an array's elements lie, back to back.
struct DenseData {
  std::shared_ptr<const File> file;
  int64_t offset = 0;    // of the first element; in the unpacked stream if gzipped
  bool gzipped = false;  // the whole file is one gzip stream
  bool fortran_order = false;
};

// The volume behind every format that stores a header and then raw elements. Sets info's access and codec.
// Throws kData if the file is too short for the array.
std::unique_ptr<Volume> make_dense_volume(Storage& storage, const std::string& name, ArrayInfo info, DenseData data);

}  // namespace patchfeed
