#include "formats/tiff/picture_blocks.h"

#include <fmt/core.h>
#include <tiffio.h>

#include "base/text.h"
#include "cache/work_buffer.h"
#include "formats/codecs.h"

namespace patchfeed::tif {
namespace {

constexpr int64_t kMaxTableBytes = 64 * kKiB;

uint64_t block_number(const Page& page, const Coords& start) {
  const auto& shape = page.type.shape;
  uint64_t number = 0;
  for (const int axis : {kPlane, kDepth, kRow, kColumn}) {
    number = number * ceil_div(shape.at(axis), page.block.at(axis)) + start[axis] / page.block.at(axis);
  }
  return number;
}

}  // namespace

bool is_jpeg2000(uint16_t compression) {
  return compression == 33003 || compression == 33004 || compression == 33005 || compression == COMPRESSION_JP2000;
}

bool is_picture(const Page& page) {
  const int bits = page.type.bits;
  if (page.compression == COMPRESSION_JPEG) return bits == 8;
  return is_jpeg2000(page.compression) && page.type.sample_format != SAMPLEFORMAT_IEEEFP && (bits == 8 || bits == 16);
}

// OpenJPEG holds each sample twice in 32 bits. A progressive JPEG holds it once in 16.
int64_t picture_decoder_bytes(const Page& page, int64_t bytes) {
  return (is_jpeg2000(page.compression) ? 12 : 2) * bytes;
}

std::optional<Extent> PictureBlocks::locate_block(const Page& page, const Coords& start) const {
  // Some writers put the places of tiles under the tags for strips.
  const bool has_tile_tags = directory_.has(TIFFTAG_TILEOFFSETS);
  const uint64_t number = block_number(page, start);
  const auto offset = directory_.number(has_tile_tags ? TIFFTAG_TILEOFFSETS : TIFFTAG_STRIPOFFSETS, number);
  const auto size = directory_.number(has_tile_tags ? TIFFTAG_TILEBYTECOUNTS : TIFFTAG_STRIPBYTECOUNTS, number);
  if (!offset || !size) fail_block(page, start, "it is missing");
  if (*size == 0) return std::nullopt;
  const auto file_size = static_cast<uint64_t>(file_->size());
  if (*offset > file_size || *size > file_size - *offset) fail_block(page, start, "it lies beyond the file's end");
  const int64_t bytes = int64_t{page.block[kRow]} * page.block[kColumn] * page.block[kSample] * page.type.bits / 8;
  if (*size > static_cast<uint64_t>(max_encoded_size(bytes))) fail_block(page, start, "it is impossibly large");
  return Extent{file_, static_cast<int64_t>(*offset), static_cast<int64_t>(*size)};
}

bool PictureBlocks::read_block(const Page& page, const Coords& start, std::span<std::byte> out,
                               const std::optional<Box>& part) const {
  const std::optional<Extent> stored = locate_block(page, start);
  if (!stored) return false;
  // Stored sizes vary widely, and each size of buffer would be a block of the cache.
  const WorkBuffer buffer(blocks_, std::max(stored->size, std::ssize(out) / 2));
  const std::span<std::byte> bytes = buffer.bytes().first(stored->size);
  file_->read_planned(stored->offset, bytes);
  try {
    if (is_jpeg2000(page.compression)) {
      decode_jpeg2000(page, bytes, out);
    } else {
      decode_jpeg(page, directory_.bytes(TIFFTAG_JPEGTABLES, kMaxTableBytes), bytes, out, part);
    }
  } catch (const ChunkFault& fault) {
    fail_block(page, start, fault.what());
  }
  return true;
}

void PictureBlocks::fail_block(const Page& page, const Coords& start, std::string_view cause) const {
  throw ChunkFault(fmt::format("{} {} of {} is damaged ({})", page.tiled ? "tile" : "strip", block_number(page, start),
                               file_->name(), cause));
}

}  // namespace patchfeed::tif
