#include "formats/tiff/direct_blocks.h"

#include <fmt/core.h>
#include <tiffio.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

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

bool is_deflate(uint16_t compression) {
  return compression == COMPRESSION_ADOBE_DEFLATE || compression == COMPRESSION_DEFLATE;
}

// Undoes the byte order, and then the horizontal predictor.
template <typename T>
void restore_samples(const Page& page, std::span<std::byte> block) {
  for (size_t at = 0; page.swapped && at < block.size(); at += sizeof(T))
    std::ranges::reverse(block.subspan(at, sizeof(T)));
  if (page.predictor != PREDICTOR_HORIZONTAL) return;
  const size_t pixel = page.block[kSample] * sizeof(T);
  const size_t row_bytes = pixel * page.block[kColumn];
  for (size_t row = 0; row < block.size(); row += row_bytes) {
    for (size_t sample = 0; sample < pixel; sample += sizeof(T)) {
      T sum = 0;
      for (size_t at = row + sample; at < row + row_bytes; at += pixel) {
        T difference = 0;
        std::memcpy(&difference, &block[at], sizeof(T));
        sum += difference;
        std::memcpy(&block[at], &sum, sizeof(T));
      }
    }
  }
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

bool is_direct(const Page& page) {
  if (is_picture(page)) return true;
  const bool has_codec = is_deflate(page.compression) || page.compression == COMPRESSION_ZSTD;
  const bool has_predictor = page.predictor == PREDICTOR_NONE || page.predictor == PREDICTOR_HORIZONTAL;
  return page.tiled && has_codec && has_predictor && page.type.bits % 8 == 0 && !page.has_reversed_bits;
}

// OpenJPEG holds each sample twice in 32 bits. A progressive JPEG holds it once in 16.
int64_t picture_decoder_bytes(const Page& page, int64_t bytes) {
  return (is_jpeg2000(page.compression) ? 12 : 2) * bytes;
}

std::optional<Extent> DirectBlocks::locate_block(const Page& page, const Coords& start) const {
  // Some writers put the places of tiles under the tags for strips.
  const bool has_tile_tags = directory_.has(TIFFTAG_TILEOFFSETS);
  const uint64_t number = block_number(page, start);
  const auto offset = directory_.number(has_tile_tags ? TIFFTAG_TILEOFFSETS : TIFFTAG_STRIPOFFSETS, number);
  const auto size = directory_.number(has_tile_tags ? TIFFTAG_TILEBYTECOUNTS : TIFFTAG_STRIPBYTECOUNTS, number);
  if (!offset || !size) fail_block(page, start, "it is missing");
  if (*size == 0 && (*offset == 0 || is_picture(page))) return std::nullopt;
  const auto file_size = static_cast<uint64_t>(file_->size());
  if (*offset > file_size || *size > file_size - *offset) fail_block(page, start, "it lies beyond the file's end");
  const int64_t bytes =
      int64_t{page.block[kRow]} * page.block[kColumn] * page.block[kSample] * ceil_div(page.type.bits, 8);
  if (*size > static_cast<uint64_t>(max_encoded_size(bytes))) fail_block(page, start, "it is impossibly large");
  return Extent{file_, static_cast<int64_t>(*offset), static_cast<int64_t>(*size)};
}

bool DirectBlocks::read_block(const Page& page, const Coords& start, std::span<std::byte> out,
                              const std::optional<Box>& part) const {
  const std::optional<Extent> stored = locate_block(page, start);
  if (!stored) return false;
  // Stored sizes vary widely, and each size of buffer would be a block of the cache.
  const WorkBuffer buffer(blocks_, std::max(stored->size, std::ssize(out) / 2));
  const std::span<std::byte> bytes = buffer.bytes().first(stored->size);
  file_->read_planned(stored->offset, bytes);
  try {
    decode(page, bytes, out, part);
  } catch (const ChunkFault& fault) {
    fail_block(page, start, fault.what());
  }
  blocks_.spend(*stored);
  return true;
}

void DirectBlocks::decode(const Page& page, std::span<const std::byte> stored, std::span<std::byte> out,
                          const std::optional<Box>& part) const {
  if (is_jpeg2000(page.compression)) return decode_jpeg2000(page, stored, out);
  if (is_picture(page))
    return decode_jpeg(page, directory_.bytes(TIFFTAG_JPEGTABLES, kMaxTableBytes), stored, out, part);
  if (decompress(is_deflate(page.compression) ? CodecKind::kZlib : CodecKind::kZstd, stored, out) != out.size()) {
    throw ChunkFault("it is cut short");
  }
  constexpr std::array kBySize{restore_samples<uint8_t>, restore_samples<uint16_t>, restore_samples<uint32_t>,
                               restore_samples<uint64_t>};
  kBySize.at(std::countr_zero(page.type.bits / 8U))(page, out);
}

void DirectBlocks::fail_block(const Page& page, const Coords& start, std::string_view cause) const {
  throw ChunkFault(fmt::format("{} {} of {} is damaged ({})", page.tiled ? "tile" : "strip", block_number(page, start),
                               file_->name(), cause));
}

}  // namespace patchfeed::tif
