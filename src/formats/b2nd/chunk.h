#pragma once

#include <array>
#include <span>

#include "cache/file.h"

namespace patchfeed::b2nd {

// A Blosc2 chunk in a file. Its blocks are compressed apart, so one is decoded without reading the others. It borrows
// the file. All may throw ChunkFault and NotFetched.
class Chunk {
 public:
  static constexpr int64_t kHeaderBytes = 32;
  static constexpr int64_t kMaxBlocks = int64_t{1} << 16;

  // Reads the header at `offset`. The chunk must end before `limit`, and hold `bytes` once decoded.
  Chunk(const File& file, int64_t offset, int64_t limit, int64_t bytes);

  // What stands for a chunk that holds one value throughout. The frame's index uses the same numbers.
  enum class Special { kNone, kZeros, kNans, kValue, kUnwritten };
  [[nodiscard]] Special special() const { return static_cast<Special>(header_[31] >> 4U & 7U); }
  static void fill(Special special, int64_t element_size, std::span<std::byte> out);

  // Visits the offset and the size of each range of the file that decode_block() reads, the block's own last.
  void list_ranges(int64_t block, int64_t block_bytes, FunctionRef<void(int64_t, int64_t)> visit) const;
  // `out` has the size of a block.
  void decode_block(BlockCache& cache, int64_t block, std::span<std::byte> out) const;
  // The memory that it needs beside `out`.
  static int64_t decoder_bytes(int64_t block_bytes);

  [[nodiscard]] int64_t stored_bytes() const { return number_at(12); }
  // For a small chunk. `stored` is scratch of stored_bytes().
  void decode_whole(std::span<std::byte> stored, std::span<std::byte> out) const;

 private:
  // Within the chunk.
  struct Range {
    int64_t start = 0;
    int64_t size = 0;
  };
  // What the library needs to decode one block. The delta filter refers to the first block.
  struct Parts {
    Range dictionary;
    Range first_block;
    Range block;
  };

  [[nodiscard]] int64_t number_at(size_t place) const;
  [[nodiscard]] bool is_raw() const { return (header_[2] & 2U) != 0; }
  [[nodiscard]] bool has_delta() const;
  void require_built_in_codecs() const;
  [[nodiscard]] int64_t start_of(int64_t block) const;
  [[nodiscard]] Range up_to_next_block(int64_t start, int64_t blocks, int64_t most_bytes) const;
  [[nodiscard]] Parts parts_of(int64_t block, int64_t block_bytes) const;

  const File& file_;
  int64_t offset_;
  std::array<uint8_t, kHeaderBytes> header_{};
};

}  // namespace patchfeed::b2nd
