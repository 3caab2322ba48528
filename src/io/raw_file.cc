#include "io/raw_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <numeric>

#include "core/error.h"
#include "core/pending_file.h"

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

StagingPath::StagingPath(std::string path) : path_(std::move(path)), staging_(staging_name(path_)) {}

StagingPath::~StagingPath() {
  std::error_code ignored;
  fs::remove_all(staging_, ignored);
}

void StagingPath::publish() {
  const bool folder = fs::is_directory(staging_);
  const Descriptor staged(open(staging_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!staged || (folder ? syncfs(staged.get()) : fdatasync(staged.get())) != 0) fail_to_write(path_);
  // A folder cannot be renamed over a full one; the old one steps aside, and dies with `old`.
  const StagingPath old(path_);
  if (folder && fs::exists(path_) && std::rename(path_.c_str(), old.get().c_str()) != 0) fail_to_write(path_);
  if (std::rename(staging_.c_str(), path_.c_str()) != 0) fail_to_write(path_);
}

}  // namespace patchfeed
