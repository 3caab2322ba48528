// The header is MessagePack with fixed widths. See c-blosc2's README_CFRAME_FORMAT.rst and README_B2ND_METALAYER.rst.
#include "formats/b2nd/frame.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "formats/b2nd/chunk.h"
#include "formats/b2nd/library.h"
#include "formats/codecs.h"
#include "formats/header_fields.h"

namespace patchfeed::b2nd {
namespace {

constexpr int64_t kMaxHeaderBytes = 16 * kMiB;
constexpr int64_t kMaxChunks = int64_t{1} << 22;
constexpr int64_t kMaxBlockBytes = 256 * kMiB;

// Places in the header.
constexpr size_t kHeaderLength = 0x0a;
constexpr size_t kFlags = 0x19;
constexpr size_t kStoredSize = 0x26;
constexpr size_t kLayerNames = 0x5b;

// Reads on from a place in the header.
class Cursor {
 public:
  Cursor(std::string_view header, size_t place, const std::string& name)
      : rest_(header.substr(std::min(place, header.size()))), name_(name) {}

  [[noreturn]] void fail_damaged() const {
    fail(ErrorCode::kData, "{}: its Blosc2 header is damaged or cut off; copy or write the file again", name_);
  }
  std::string_view text(size_t length) {
    if (length > rest_.size()) fail_damaged();
    return std::exchange(rest_, rest_.substr(length)).substr(0, length);
  }
  unsigned byte() { return static_cast<uint8_t>(text(1)[0]); }
  // A big-endian number after the byte that gives its type.
  template <typename T>
  T number(unsigned type) {
    if (byte() != type) fail_damaged();
    return HeaderFields(text(sizeof(T)), true).get<T>(0);
  }
  template <typename T>
  Coords lengths(unsigned rank, unsigned type) {
    if (byte() != 0x90 + rank) fail_damaged();
    Coords all;
    for (unsigned axis = 0; axis < rank; ++axis) all.push_back(number<T>(type));
    return all;
  }

 private:
  std::string_view rest_;
  const std::string& name_;
};

// Where the content of the metalayer that describes the array starts.
size_t find_layer(std::string_view header, const std::string& name) {
  Cursor cursor(header, kLayerNames, name);
  for (unsigned left = cursor.number<uint16_t>(0xde); left > 0; --left) {
    const std::string_view layer = cursor.text(cursor.byte() & 0x1fU);
    const size_t place = cursor.number<uint32_t>(0xd2);
    if (layer == "b2nd") return place + 5;
  }
  fail(ErrorCode::kData, "{}: is a Blosc2 frame with no array in it; write it with blosc2.asarray", name);
}

Encoding encoding_named(std::string_view text, const std::string& name) {
  const std::string_view code = text.substr(std::min(text.find_first_not_of("<>|="), text.size()));
  const std::optional<DType> dtype = code.size() == 2 ? dtype_of_kind(code[0], code[1] - '0') : dtype_named(code);
  if (!dtype) {
    fail(ErrorCode::kData, "{}: dtype '{}' is not supported; save it as bool, an integer, or float16, 32 or 64", name,
         text.substr(0, 32));
  }
  return {*dtype, text.starts_with('>')};
}

void read_layer(Cursor cursor, const std::string& name, Frame& frame) {
  if (cursor.byte() != 0x97 || cursor.byte() != 0) {
    fail(ErrorCode::kData, "{}: describes its array in an unknown version; write it again with blosc2.asarray", name);
  }
  const unsigned rank = cursor.byte();
  if (rank == 0 || rank > kMaxRank) {
    fail(ErrorCode::kData, "{}: has {} axes; write an array of 1 to {}", name, rank, kMaxRank);
  }
  frame.shape = cursor.lengths<int64_t>(rank, 0xd3);
  frame.chunk = cursor.lengths<int32_t>(rank, 0xd2);
  frame.block = cursor.lengths<int32_t>(rank, 0xd2);
  if (cursor.byte() != 0) cursor.fail_damaged();
  frame.encoding = encoding_named(cursor.text(cursor.number<uint32_t>(0xdb)), name);
  if (std::ranges::min(frame.shape) == 0) fail(ErrorCode::kData, "{}: has no elements; write it again", name);
  if (std::min({std::ranges::min(frame.shape), std::ranges::min(frame.chunk), std::ranges::min(frame.block)}) < 1) {
    cursor.fail_damaged();
  }
}

// Returns the number of chunks.
int64_t check_limits(const Frame& frame, const std::string& name) {
  const auto require = [&](int64_t value, int64_t limit, const std::string& fault, std::string_view remedy) {
    if (value < 0 || value > limit) fail(ErrorCode::kData, "{}: has {}; write it again in {}", name, fault, remedy);
    return value;
  };
  Coords grid = frame.shape;
  for (int axis = 0; axis < grid.rank(); ++axis) grid[axis] = ceil_div(grid[axis], frame.chunk[axis]);
  require(checked_product(frame.block, size_of(frame.encoding.dtype)), kMaxBlockBytes,
          "blocks of over " + bytes_text(kMaxBlockBytes), "smaller blocks");
  require(checked_product(frame.blocks_in_chunk()), Chunk::kMaxBlocks,
          fmt::format("over {} blocks in a chunk", Chunk::kMaxBlocks), "smaller chunks");
  return require(checked_product(grid), kMaxChunks, fmt::format("over {} chunks", kMaxChunks), "larger chunks");
}

std::string codec_named(unsigned number) {
  constexpr std::array<std::string_view, 6> kNames{"blosclz", "lz4", "lz4hc", "", "zlib", "zstd"};
  return std::string(number < kNames.size() ? kNames[number] : "");
}

// A chunk says for itself how it is compressed, so this only spares the user a fault in the middle of an epoch.
void require_built_in_codecs(std::string_view header, const std::string& name, Frame& frame) {
  constexpr size_t kFilters = 0x47;
  frame.codec = codec_named(Cursor(header, kFlags + 2, name).byte() & 0xfU);
  const std::string_view filters = Cursor(header, kFilters, name).text(6);
  if (frame.codec.empty() || std::ranges::any_of(filters, [](char id) { return static_cast<uint8_t>(id) > 4; })) {
    fail(ErrorCode::kData,
         "{}: needs a Blosc2 plugin, such as ZFP or bytedelta; write it again with zstd or LZ4, and shuffle", name);
  }
}

void read_index(const Probe& probe, int64_t chunks, Frame& frame) {
  try {
    const int64_t bytes = 8 * chunks;
    const Chunk index(*probe.file, frame.chunks_end, probe.file->size(), bytes);
    if (index.stored_bytes() > max_encoded_size(bytes)) throw ChunkFault("it is far larger than what it holds");
    probe.memory.add(bytes + index.stored_bytes() + 4 * bytes);
    std::vector<std::byte> stored(index.stored_bytes());
    frame.offsets.resize(chunks);
    index.decode_whole(stored, std::as_writable_bytes(std::span(frame.offsets)));
  } catch (const ChunkFault& fault) {
    fail(ErrorCode::kData, "{}: the index of its chunks: {}; copy or write the file again", probe.name.file,
         fault.what());
  }
}

}  // namespace

Coords Frame::blocks_in_chunk() const {
  Coords blocks = chunk;
  for (int axis = 0; axis < blocks.rank(); ++axis) blocks[axis] = ceil_div(chunk[axis], block[axis]);
  return blocks;
}

bool is_frame(const Probe& probe) {
  constexpr std::string_view kMagic(
      "\xa8"
      "b2frame\0",
      9);
  return probe.head.size() > kMagic.size() && std::string_view(probe.head).substr(1).starts_with(kMagic);
}

Frame read_frame(const Probe& probe) {
  const std::string& name = probe.name.file;
  probe.require_unpacked("Blosc2");
  require_library(name);
  Cursor sizes(probe.head, kHeaderLength, name);
  Frame frame{.chunks_start = sizes.number<int32_t>(0xd2)};
  const auto length = sizes.number<int64_t>(0xcf);
  if (length > probe.file->size()) {
    fail(ErrorCode::kData, "{}: is cut off at {} of its {} bytes; copy or write it again", name, probe.file->size(),
         length);
  }
  if (frame.chunks_start > kMaxHeaderBytes) {
    fail(ErrorCode::kData, "{}: its header is over {}; write it again with less in meta", name,
         bytes_text(kMaxHeaderBytes));
  }
  if (frame.chunks_start < 0 || frame.chunks_start > length) sizes.fail_damaged();
  probe.memory.add(frame.chunks_start);
  const std::string header = probe.read_head(frame.chunks_start);

  Cursor flags(header, kFlags, name);
  const bool has_wide_offsets = (flags.byte() >> 4U & 3U) == 1;
  if (!has_wide_offsets || flags.byte() != 0) {
    fail(ErrorCode::kData, "{}: is no contiguous Blosc2 frame; write it again with contiguous=True", name);
  }
  read_layer(Cursor(header, find_layer(header, name), name), name, frame);
  require_built_in_codecs(header, name, frame);
  const int64_t chunks = check_limits(frame, name);
  const auto stored = Cursor(header, kStoredSize, name).number<int64_t>(0xd3);
  if (stored < 0 || stored > length) sizes.fail_damaged();
  frame.chunks_end = frame.chunks_start + stored;
  read_index(probe, chunks, frame);
  return frame;
}

}  // namespace patchfeed::b2nd
