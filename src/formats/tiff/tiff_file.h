#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/box.h"
#include "base/dtype.h"
#include "cache/file.h"
#include "formats/header_memory.h"

struct tiff;

namespace patchfeed::tif {

// The axes of one image directory. Samples lie on kPlane or on kSample, as they are stored apart or together.
enum PageAxis { kPlane, kDepth, kRow, kColumn, kSample, kPageRank };

// What pages must share to be stacked.
struct PageType {
  std::array<uint32_t, kPageRank> shape{};
  uint16_t bits = 0;
  uint16_t sample_format = 0;
  bool operator==(const PageType&) const = default;

  [[nodiscard]] std::optional<DType> dtype() const;
};

struct Page {
  uint64_t directory = 0;  // its offset
  PageType type;
  std::array<uint32_t, kPageRank> block{};  // a strip or a tile
  uint16_t compression = 0;
  uint16_t predictor = 1;
  bool swapped = false;  // its file is not in this machine's byte order
  bool has_reversed_bits = false;
  bool tiled = false;
  bool subsampled = false;  // its chroma is, and the codec does not undo that
  bool ycbcr = false;
  bool white_is_zero = false;
  bool has_alpha = false;  // as its last sample
  bool is_reduced = false;
  bool is_mask = false;
  bool has_subdirectories = false;
  int64_t raw_offset = -1;  // set if its elements are one raw run
};

// Throws kData, naming `name`, if the page's samples or codec cannot be read.
void check_supported(const Page& page, const std::string& name);
std::string codec_name(uint16_t compression);

// A libtiff handle that reads through a File, so that it holds no descriptor. It is cheap to make. One thread only.
// Its methods throw kData.
class TiffFile {
 public:
  // At the first directory, or at the one given. With no `memory` to pay for them, tags of kLargeTagBytes or more, such
  // as a long description, are passed over. `memory` must outlive it.
  explicit TiffFile(std::shared_ptr<const File> file, uint64_t directory = 0, HeaderMemory* memory = nullptr);
  static constexpr int64_t kLargeTagBytes = int64_t{512} << 10;
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;
  ~TiffFile();

  // False after the last.
  bool next_directory();
  // The bytes of the largest directory so far, without its large tags.
  [[nodiscard]] int64_t directory_bytes() const { return most_small_bytes_; }

  // The rest concern the current directory. This leaves raw_offset unset.
  Page page();
  int64_t raw_offset(const Page& page);
  [[nodiscard]] std::string_view text_tag(uint32_t tag) const;
  [[nodiscard]] std::span<const double> doubles_tag(uint32_t tag) const;
  [[nodiscard]] std::span<const uint16_t> shorts_tag(uint32_t tag) const;
  // 0 unless the tag is there and holds rationals.
  [[nodiscard]] int64_t count_of_rationals(uint32_t tag) const;
  // For private tags, which libtiff knows only once it has met them.
  [[nodiscard]] bool has_tag(uint32_t tag) const;
  [[nodiscard]] std::vector<uint64_t> subdirectories() const;
  // In metres; 0 if the resolution has none.
  [[nodiscard]] double resolution_unit() const;

  // Where the strip or tile that starts at `start` is stored. Empty if it was never written. Throws ChunkFault.
  std::optional<Extent> locate_block(const Page& page, const Coords& start);
  // Decodes the strip or tile that starts at `start` into all of `out`, in this machine's byte order. False if it
  // was never written. Throws ChunkFault.
  bool read_block(const Page& page, const Coords& start, std::span<std::byte> out);

 private:
  struct Callbacks;
  void read_directory(FunctionRef<bool()> read);
  // False if the read is to be refused.
  bool admit_read(int64_t count);
  [[nodiscard]] uint32_t block_number(const Page& page, const Coords& start) const;
  [[noreturn]] void fail_block(const Page& page, uint32_t number) const;
  [[noreturn]] void fail_with_last_error() const;

  std::shared_ptr<const File> file_;
  HeaderMemory* memory_;
  bool in_directory_ = false;  // the library is reading one
  bool warnings_are_damage_ = false;
  int64_t bytes_read_ = 0;  // for this directory
  int64_t small_bytes_read_ = 0;
  int64_t most_small_bytes_ = 0;
  uint64_t position_ = 0;
  std::exception_ptr fault_;  // from the file, under the library
  std::string error_;
  std::unique_ptr<tiff, void (*)(tiff*)> handle_;  // last, since closing it may call back
};

}  // namespace patchfeed::tif
