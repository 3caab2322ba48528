#include "io/npy_writer.h"

#include "core/error.h"
#include "formats/npy.h"

namespace patchfeed {

NpyWriter::NpyWriter(const std::string& path, DType dtype, int rank)
    : path_(path),
      dtype_(dtype),
      header_size_(std::ssize(npy_header(dtype, Coords::filled(rank, 0)))),
      file_(path, 0666) {
  if (!file_) fail_to_write();
}

void NpyWriter::write(int64_t offset, std::span<const std::byte> elements) {
  if (!write_fully(file_.descriptor(), header_size_ + offset, elements)) fail_to_write();
}

void NpyWriter::finish(const Coords& shape) {
  const std::string header = npy_header(dtype_, shape);
  if (!write_fully(file_.descriptor(), 0, std::as_bytes(std::span(header))) || !file_.publish()) fail_to_write();
}

void NpyWriter::fail_to_write() const {
  fail(ErrorCode::kResources, "{}: cannot write: {}; choose a writable folder with room", path_, errno_text());
}

}  // namespace patchfeed
