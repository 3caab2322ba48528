#include "formats/writing/raw_file.h"

#include <unistd.h>

#include <cstring>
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

void RawArray::read(const MutableView& elements) const {
  const Coords strides = c_strides(shape, element_size);
  for_each_tile(elements.box, contiguous_part(elements.box.size, shape), [&](const Box& part) {
    const int64_t at = std::inner_product(part.start.begin(), part.start.end(), strides.begin(), offset);
    const std::span bytes(elements.at(part.start), part.size.product() * element_size);
    if (read_fully(descriptor, at, bytes) != std::ssize(bytes)) fail_to_write(path);
  });
}

void copy_elements(const View& source, const MutableView& target, int64_t element_size) {
  const int last = source.box.rank() - 1;
  Coords row = Coords::filled(last + 1, 1);
  row[last] = source.box.size[last];
  const bool is_dense = source.strides[last] == element_size && target.strides[last] == element_size;
  const int64_t pieces = is_dense ? 1 : row[last];
  const int64_t bytes = is_dense ? row[last] * element_size : element_size;
  for_each_tile(source.box, row, [&](const Box& line) {
    const std::byte* from = source.at(line.start);
    std::byte* to = target.at(line.start);
    for (int64_t i = 0; i < pieces; ++i)
      std::memcpy(to + i * target.strides[last], from + i * source.strides[last], bytes);
  });
}

}  // namespace patchfeed
