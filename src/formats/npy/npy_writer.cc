#include "formats/npy/npy_writer.h"

#include "formats/npy.h"
#include "formats/writing/array_writer.h"

namespace patchfeed {

NpyWriter::NpyWriter(const std::string& path, DType dtype, int rank)
    : path_(path), dtype_(dtype), header_size_(std::ssize(npy_header(dtype, Coords::filled(rank, 0)))), file_(path) {}

void NpyWriter::finish(const Coords& shape) {
  array(shape).allocate();
  const std::string header = npy_header(dtype_, shape);
  if (!write_fully(file_.descriptor(), 0, std::as_bytes(std::span(header)))) fail_to_write(path_);
  file_.publish();
}

void NpyWriter::write(const View& elements, const Coords& shape) { array(shape).write(elements); }

RawArray NpyWriter::array(const Coords& shape) const {
  return {file_.descriptor(), header_size_, shape, size_of(dtype_), path_};
}

namespace {

std::unique_ptr<ArrayWriter> open_npy_writer(const WriterSpec& spec) {
  class Writer final : public ArrayWriter {
   public:
    explicit Writer(const WriterSpec& spec) : file_(spec.name, spec.dtype, spec.shape.rank()), shape_(spec.shape) {}
    void write(const View& elements) override { file_.write(elements, shape_); }
    void finish() override { file_.finish(shape_); }

   private:
    NpyWriter file_;
    Coords shape_;
  };
  return std::make_unique<Writer>(spec);
}

}  // namespace

const OutputFormat kNpyOutput{.extensions = ".npy", .codecs = "none", .open = open_npy_writer};

}  // namespace patchfeed
