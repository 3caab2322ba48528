#pragma once

#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "base/function_ref.h"
#include "cache/file.h"

namespace patchfeed::picture {

struct Header {
  std::string_view format;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t channels = 0;
  Encoding encoding;
  bool has_palette = false;
  std::vector<double> spacing;  // empty, or of rows and columns
  int64_t decoder_bytes = 0;    // what the library takes to decode it

  [[nodiscard]] int64_t row_bytes() const { return columns * channels * size_of(encoding.dtype); }
};

// Decodes one file from front to back. Its methods throw ChunkFault, or what reading the file does. One thread only.
class Decoder {
 public:
  virtual ~Decoder() = default;
  // Call it once, first.
  virtual Header read_header() = 0;
  // Call it once. It hands on each row with its number, as Header describes it.
  using RowSink = FunctionRef<void(int64_t, std::span<const std::byte>)>;
  virtual void read_rows(RowSink sink) = 0;
};

// A file's bytes for a C library, which no exception may cross.
class Input {
 public:
  explicit Input(std::shared_ptr<const File> file) : file_(std::move(file)) {}

  // The next bytes, which last until the next call. Empty at the file's end, and after a failure.
  std::span<const std::byte> next(int64_t most = kBufferBytes) noexcept;
  void skip(int64_t bytes) { offset_ += bytes; }
  // From here on it reads pixels, which a plan covers.
  void pass_header() { in_header_ = false; }
  // Throws the failure of a read if there was one, or else a ChunkFault.
  [[noreturn]] void fail(const std::string& cause) const;

  static constexpr int64_t kBufferBytes = int64_t{64} << 10;

 private:
  std::shared_ptr<const File> file_;
  std::vector<std::byte> buffer_;
  int64_t buffer_start_ = 0;
  int64_t offset_ = 0;
  bool in_header_ = true;
  std::exception_ptr failure_;
};

std::unique_ptr<Decoder> make_jpeg_decoder(std::shared_ptr<const File> file);
std::unique_ptr<Decoder> make_png_decoder(std::shared_ptr<const File> file);

}  // namespace patchfeed::picture
