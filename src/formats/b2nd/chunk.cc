// A chunk is a header, each block's offset, perhaps a dictionary, and the blocks in any order. To decode one block, it
// is put into a chunk of its own in memory, which the library gets. See c-blosc2's README_CHUNK_FORMAT.rst.
#include "formats/b2nd/chunk.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "base/text.h"
#include "cache/work_buffer.h"
#include "formats/b2nd/library.h"
#include "formats/codecs.h"
#include "formats/element.h"

namespace patchfeed::b2nd {
namespace {

// Places in the header.
constexpr size_t kFlags = 2;
constexpr size_t kElementSize = 3;
constexpr size_t kDecodedSize = 4;
constexpr size_t kBlockSize = 8;
constexpr size_t kStoredSize = 12;
constexpr size_t kFilters = 16;
constexpr size_t kFilterCount = 6;

constexpr uint8_t kDeltaFilter = 3;
constexpr uint8_t kLastBuiltInFilter = 4;
constexpr uint8_t kPluginCodec = 6;
constexpr int64_t kMaxDictionaryBytes = 128 * kKiB + 4;

// A block is split into at most 255 streams, each with a few bytes before it, and none larger than what it holds.
int64_t max_stored_bytes(int64_t block_bytes) { return block_bytes + 2 * kKiB; }

// Of the chunk that the library gets.
int64_t max_assembled_bytes(int64_t block_bytes) {
  return Chunk::kHeaderBytes + 8 + kMaxDictionaryBytes + 2 * max_stored_bytes(block_bytes);
}

void put_number(std::byte* place, int64_t number) {
  const auto narrow = static_cast<int32_t>(number);
  std::memcpy(place, &narrow, sizeof narrow);
}

void repeat(std::span<const std::byte> element, std::span<std::byte> out) {
  for (size_t i = 0; i < out.size(); ++i) out[i] = element[i % element.size()];
}

}  // namespace

Chunk::Chunk(const File& file, int64_t offset, int64_t limit, int64_t bytes) : file_(file), offset_(offset) {
  if (offset < 0 || offset > limit - kHeaderBytes) throw ChunkFault("it lies outside the file");
  file.read(offset, std::as_writable_bytes(std::span(header_)));
  const bool is_extended = (header_[kFlags] & 5U) == 5;
  if (!is_extended || stored_bytes() < kHeaderBytes || stored_bytes() > limit - offset) {
    throw ChunkFault("its Blosc2 header is damaged");
  }
  if (number_at(kDecodedSize) != bytes) {
    throw ChunkFault(fmt::format("it holds {} bytes where its shape calls for {}", number_at(kDecodedSize), bytes));
  }
  // Beside the bits of a special value, only that of a dictionary may be set.
  if (header_[30] != 0 || (header_[31] & 0x8eU) != 0 || special() > Special::kUnwritten) {
    throw ChunkFault("its Blosc2 header has flags that no array has");
  }
  if (special() == Special::kNone && is_raw() && stored_bytes() != kHeaderBytes + bytes) {
    throw ChunkFault("its Blosc2 header does not match its size");
  }
  if (special() == Special::kNone && !is_raw()) require_built_in_codecs();
}

void Chunk::require_built_in_codecs() const {
  const auto filters = std::span(header_).subspan(kFilters, kFilterCount);
  if (header_[kFlags] >> 5U >= kPluginCodec || std::ranges::max(filters) > kLastBuiltInFilter) {
    throw ChunkFault("it needs a Blosc2 plugin, which patchfeed does not load");
  }
}

int64_t Chunk::number_at(size_t place) const {
  int32_t number = 0;
  std::memcpy(&number, &header_[place], sizeof number);
  return number;
}

bool Chunk::has_delta() const {
  return std::ranges::count(std::span(header_).subspan(kFilters, kFilterCount), kDeltaFilter) > 0;
}

void Chunk::fill(Special special, int64_t element_size, std::span<std::byte> out) {
  static constexpr float kFloatNan = std::numeric_limits<float>::quiet_NaN();
  static constexpr double kDoubleNan = std::numeric_limits<double>::quiet_NaN();
  if (special == Special::kZeros) return (void)std::ranges::fill(out, std::byte{0});
  if (special == Special::kNans && element_size == 4) return repeat(std::as_bytes(std::span(&kFloatNan, 1)), out);
  if (special == Special::kNans && element_size == 8) return repeat(std::as_bytes(std::span(&kDoubleNan, 1)), out);
  throw ChunkFault(special == Special::kUnwritten ? "it was never written" : "its Blosc2 header is damaged");
}

int64_t Chunk::start_of(int64_t block) const {
  int32_t start = 0;
  file_.read(offset_ + kHeaderBytes + 4 * block, std::as_writable_bytes(std::span(&start, 1)));
  return start;
}

// Several threads write a chunk's blocks in the order that they finish, so any other block may come next.
Chunk::Range Chunk::up_to_next_block(int64_t start, int64_t blocks, int64_t most_bytes) const {
  int64_t end = stored_bytes();
  std::array<int32_t, 1024> buffer;
  for (int64_t done = 0; done < blocks; done += std::ssize(buffer)) {
    const std::span<int32_t> starts = std::span(buffer).first(std::min(std::ssize(buffer), blocks - done));
    file_.read(offset_ + kHeaderBytes + 4 * done, std::as_writable_bytes(starts));
    for (const int32_t other : starts) end = other > start && other < end ? other : end;
  }
  if (start < kHeaderBytes + 4 * blocks || start >= end || end - start > most_bytes) {
    throw ChunkFault("its table of blocks is damaged");
  }
  return {start, end - start};
}

Chunk::Parts Chunk::parts_of(int64_t block, int64_t block_bytes) const {
  const int64_t blocks = number_at(kDecodedSize) / block_bytes;
  if (number_at(kBlockSize) != block_bytes || kHeaderBytes + 4 * blocks > stored_bytes()) {
    throw ChunkFault(fmt::format("its blocks do not have the {} bytes that their shape calls for", block_bytes));
  }
  Parts parts{.block = up_to_next_block(start_of(block), blocks, max_stored_bytes(block_bytes))};
  if ((header_[31] & 1U) != 0) {
    parts.dictionary = up_to_next_block(kHeaderBytes + 4 * blocks, blocks, kMaxDictionaryBytes);
  }
  if (block > 0 && has_delta())
    parts.first_block = up_to_next_block(start_of(0), blocks, max_stored_bytes(block_bytes));
  return parts;
}

void Chunk::list_ranges(int64_t block, int64_t block_bytes, FunctionRef<void(int64_t, int64_t)> visit) const {
  if (special() != Special::kNone) return visit(offset_, std::min(stored_bytes(), kHeaderBytes + 8));
  if (is_raw()) {
    visit(offset_, kHeaderBytes);
    return visit(offset_ + kHeaderBytes + block * block_bytes, block_bytes);
  }
  const Parts parts = parts_of(block, block_bytes);
  visit(offset_, kHeaderBytes + 4 * (number_at(kDecodedSize) / block_bytes));
  for (const Range& range : {parts.dictionary, parts.first_block, parts.block}) {
    if (range.size > 0) visit(offset_ + range.start, range.size);
  }
}

int64_t Chunk::decoder_bytes(int64_t block_bytes) {
  return max_assembled_bytes(block_bytes) + 2 * block_bytes + library_bytes(block_bytes);
}

void Chunk::decode_block(BlockCache& cache, int64_t block, std::span<std::byte> out) const {
  const int64_t block_bytes = std::ssize(out);
  if (special() == Special::kValue) {
    Element value{};
    const int64_t size = stored_bytes() - kHeaderBytes;
    if (size < 1 || size > std::ssize(value) || block_bytes % size != 0) throw ChunkFault("its one value is damaged");
    file_.read(offset_ + kHeaderBytes, std::span(value).first(size));
    return repeat(std::span(value).first(size), out);
  }
  if (special() != Special::kNone) return fill(special(), header_[kElementSize], out);
  if (is_raw()) return file_.read_planned(offset_ + kHeaderBytes + block * block_bytes, out);

  const Parts parts = parts_of(block, block_bytes);
  const int64_t blocks = parts.first_block.size > 0 ? 2 : 1;
  // Always of one size, so that the cache hands the same memory out again.
  const WorkBuffer assembled(cache, max_assembled_bytes(block_bytes));
  std::byte* const chunk = assembled.bytes().data();
  int64_t end = kHeaderBytes + 4 * blocks;
  const auto append = [&](const Range& range) {
    if (range.size > 0) file_.read_planned(offset_ + range.start, assembled.bytes().subspan(end, range.size));
    return std::exchange(end, end + range.size);
  };
  std::memcpy(chunk, header_.data(), kHeaderBytes);
  append(parts.dictionary);
  if (blocks == 2) put_number(chunk + kHeaderBytes, append(parts.first_block));
  put_number(chunk + kHeaderBytes + 4 * (blocks - 1), append(parts.block));
  put_number(chunk + kDecodedSize, blocks * block_bytes);
  put_number(chunk + kStoredSize, end);
  if (blocks == 1) return decompress_chunk(assembled.bytes().first(end), block_bytes, out);
  const WorkBuffer both(cache, 2 * block_bytes);
  decompress_chunk(assembled.bytes().first(end), block_bytes, both.bytes());
  std::ranges::copy(both.bytes().last(block_bytes), out.begin());
}

void Chunk::decode_whole(std::span<std::byte> stored, std::span<std::byte> out) const {
  if (special() == Special::kUnwritten) throw ChunkFault("it was never written");
  file_.read(offset_, stored);
  decompress_chunk(stored, std::min(number_at(kBlockSize), std::ssize(out)), out);
}

}  // namespace patchfeed::b2nd
