#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "cache/file.h"

namespace patchfeed {

// Why a chunk's bytes are unusable. The volume adds the file and the chunk.
class ChunkFault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class CodecKind : uint8_t {
  kZlib,
  kGzip,
  kZstd,
  kBlosc,
  kLzf,
  kLz4,  // one block after its length, as numcodecs writes it
  kBzip2,
  kXz,
  kDeflate,  // with no header, as in a ZIP archive
  kShuffle,
  kDelta,  // of integers
  kFletcher32,
  kCrc32c,
  kCrc32,
  kAdler32,
};

// One step from a chunk's elements to its stored bytes.
struct Codec {
  CodecKind kind = CodecKind::kZlib;
  int32_t element_size = 1;     // for shuffle and delta
  bool swapped = false;         // for delta
  bool checksum_first = false;  // else it follows the data
};

// "shuffle+zlib"
std::string codecs_text(std::span<const Codec> codecs);

// The most bytes that any chain of codecs is taken to make of `size`. A larger chunk is refused unread.
int64_t max_encoded_size(int64_t size);
// The memory that decode_chunk needs beside its output.
int64_t decoding_bytes(std::span<const Codec> codecs, int64_t size);

// Reads `stored` and undoes `codecs`, which are in the order of encoding, except those whose bit is set in
// `skipped`. Fills `out` exactly, or throws ChunkFault. Thread-safe.
void decode_chunk(BlockCache& blocks, std::span<const Codec> codecs, uint32_t skipped, const Extent& stored,
                  std::span<std::byte> out);

// Undoes one compressor, and returns the bytes written. Throws ChunkFault, also if `out` is too small.
size_t decompress(CodecKind kind, std::span<const std::byte> in, std::span<std::byte> out);

}  // namespace patchfeed
