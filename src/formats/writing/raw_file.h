#pragma once

#include <string>

#include "base/system.h"
#include "base/view.h"

// What the writers share. Faults are kResources errors that name `path`.
namespace patchfeed {

// With errno's reason.
[[noreturn]] void fail_to_write(const std::string& path);
void make_folder_for(const std::string& path);
// An unnamed file on the disk that `path` will be on; the temporary folder is often small, or in RAM.
Descriptor scratch_beside(const std::string& path);

// A C-order array at `offset` of a file that the caller keeps open.
struct RawArray {
  int descriptor = -1;
  int64_t offset = 0;
  Coords shape;
  int64_t element_size = 1;
  std::string path;

  [[nodiscard]] int64_t end() const { return offset + shape.product() * element_size; }
  // Gives the file its full length, in zeros.
  void allocate() const;
  // For both, `elements` is dense.
  void write(const View& elements) const;
  void read(const MutableView& elements) const;
};

// Between views of one size and any strides.
void copy_elements(const View& source, const MutableView& target, int64_t element_size);

}  // namespace patchfeed
