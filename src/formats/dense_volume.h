#pragma once

#include <memory>

#include "cache/storage.h"
#include "formats/unpacker.h"
#include "formats/volume.h"

namespace patchfeed {

// Where an array's elements lie, back to back: a stream in a file, and a place in that stream.
struct DenseData {
  static constexpr int64_t kAtEnd = -1;

  std::shared_ptr<const File> file;
  int64_t offset = 0;  // of the first element in the unpacked stream; kAtEnd if the elements end it
  Packing packing = Packing::kNone;
  int64_t stream_start = 0;
  int64_t stream_size = kMaxCount;  // cut to the file's end
  std::optional<uint32_t> crc32;    // of the unpacked stream, where the packing has none of its own
  int64_t bytes = -1;               // of elements; needed only where an array has several parts
};

struct DenseArray {
  std::vector<DenseData> parts;  // several are joined in the disk cache
  Coords strides;                // of rank 0 for C order; may leave gaps only in one unpacked part
  // The file that describes the array, if that is not the one with the elements.
  std::shared_ptr<const File> header;
  // Memory that reading the header took for good, such as a library's. The volume holds it.
  std::shared_ptr<const Budget::Share> share;
};

Coords fortran_strides(const ArrayInfo& info);

// The volume behind every format that stores a header and then raw elements. Sets info's access and codec.
// Throws kData if a file is too short for the array.
std::unique_ptr<Volume> make_dense_volume(Storage& storage, const std::string& name, ArrayInfo info, DenseArray array);

// How the volume's elements are unpacked: `build` writes them in C order, one run after another. Nothing for a volume
// that is read another way.
std::optional<DiskCache::Recipe> unpacking_recipe(const Volume& volume);
// A volume whose elements, in C order, are what `recipe` builds in the disk cache. Its key is the volume's version.
std::unique_ptr<Volume> make_unpacked_volume(Storage& storage, const std::string& name, const ArrayInfo& info,
                                             DiskCache::Recipe recipe);

}  // namespace patchfeed
