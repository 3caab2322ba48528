#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "cache/block_cache.h"
#include "formats/tiff/directory.h"
#include "formats/tiff/tiff_file.h"

// Strips and tiles that go straight to their codecs' libraries. libtiff has no JPEG 2000, and takes as long to find a
// tile of a large image as to decode it.
namespace patchfeed::tif {

bool is_jpeg2000(uint16_t compression);
// Whether the page's blocks are JPEG or JPEG 2000 pictures of a kind that is read.
bool is_picture(const Page& page);
// Whether they are decoded here: pictures, and tiles with the commonest codecs. Any tile can be located.
bool is_direct(const Page& page);
// What decoding a block of `bytes` takes, beside it and its stored bytes.
int64_t picture_decoder_bytes(const Page& page, int64_t bytes);

// The blocks of one page, as TiffFile gives them. One thread only. Its methods throw ChunkFault.
class DirectBlocks {
 public:
  DirectBlocks(BlockCache& blocks, const std::shared_ptr<const File>& file, uint64_t directory)
      : blocks_(blocks), file_(file), directory_(*file, directory) {}

  [[nodiscard]] std::optional<Extent> locate_block(const Page& page, const Coords& start) const;
  // For JPEG, `part` may say which pixels of `out` are wanted; the others are then left undefined.
  bool read_block(const Page& page, const Coords& start, std::span<std::byte> out,
                  const std::optional<Box>& part = std::nullopt) const;

 private:
  void decode(const Page& page, std::span<const std::byte> stored, std::span<std::byte> out,
              const std::optional<Box>& part) const;
  [[noreturn]] void fail_block(const Page& page, const Coords& start, std::string_view cause) const;

  BlockCache& blocks_;
  std::shared_ptr<const File> file_;
  Directory directory_;
};

// These fill `out` with the first rows of one of the page's blocks, YCbCr as RGB, or throw ChunkFault. Thread-safe.
// `tables` is empty, or a JPEG stream with the tables that the page's blocks share.
// `part` has rows and columns.
void decode_jpeg(const Page& page, std::string_view tables, std::span<const std::byte> stored, std::span<std::byte> out,
                 const std::optional<Box>& part);
void decode_jpeg2000(const Page& page, std::span<const std::byte> stored, std::span<std::byte> out);

}  // namespace patchfeed::tif
