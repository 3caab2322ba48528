#include "stitch/raw_file.h"

#include <unistd.h>

#include <filesystem>
#include <numeric>

#include "base/error.h"
#include "base/pending_file.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

// The largest part of a tile that is contiguous in the whole array.
Coords contiguous_part(const Coords& tile, const Coords& shape) {
  Coords part = Coords::filled(tile.rank(), 1);
  for (int axis = tile.rank() - 1; axis >= 0; --axis) {
    part[axis] = tile[axis];
    if (tile[axis] != shape[axis]) break;
  }
  return part;
}

}  // namespace

void fail_to_write(const std::string& path) {
  fail(ErrorCode::kResources, "{}: cannot write: {}; choose a writable folder with room", path, errno_text());
}

void make_folder_for(const std::string& path) {
  std::error_code error;
  fs::create_directories(fs::absolute(path).parent_path(), error);
  errno = error.value();
  if (error) fail_to_write(path);
}

Descriptor scratch_beside(const std::string& path) {
  make_folder_for(path);
  Descriptor scratch = open_unnamed_file(fs::absolute(path).parent_path());
  if (!scratch) fail_to_write(path);
  return scratch;
}

void RawArray::allocate() const {
  if (ftruncate(descriptor, end()) != 0) fail_to_write(path);
}

void RawArray::write(const View& elements) const {
  const Coords strides = c_strides(shape, element_size);
  for_each_tile(elements.box, contiguous_part(elements.box.size, shape), [&](const Box& part) {
    const int64_t at = std::inner_product(part.start.begin(), part.start.end(), strides.begin(), offset);
    const std::span bytes(elements.at(part.start), part.size.product() * element_size);
    if (!write_fully(descriptor, at, bytes)) fail_to_write(path);
  });
}

}  // namespace patchfeed
