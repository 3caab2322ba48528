#include "formats/precomputed/shards.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "formats/codecs.h"

namespace patchfeed::precomputed {
namespace {

// The low half of MurmurHash3_x86_128 with seed 0, for the eight bytes of `key`.
uint64_t murmur_hash(uint64_t key) {
  std::array<uint32_t, 4> state{std::rotl(static_cast<uint32_t>(key) * 0x239b961bU, 15) * 0xab0e9789U,
                                std::rotl(static_cast<uint32_t>(key >> 32U) * 0xab0e9789U, 16) * 0x38b34ae5U};
  const auto spread = [&] {
    state[0] += state[1] + state[2] + state[3];
    for (size_t i = 1; i < state.size(); ++i) state.at(i) += state[0];
  };
  for (uint32_t& word : state) word ^= sizeof key;
  spread();
  for (uint32_t& word : state) {
    word = (word ^ word >> 16U) * 0x85ebca6bU;
    word = (word ^ word >> 13U) * 0xc2b2ae35U;
    word ^= word >> 16U;
  }
  spread();
  return uint64_t{state[1]} << 32U | state[0];
}

// It interleaves the bits of x, y and z, but only those that the grid needs.
uint64_t morton_code(const Coords& cell, const Coords& grid) {
  uint64_t code = 0;
  unsigned used = 0;
  for (unsigned bit = 0; int64_t{1} << bit < std::ranges::max(grid); ++bit) {
    for (int axis = 2; axis >= 0; --axis) {
      if (int64_t{1} << bit < grid[axis]) code |= (static_cast<uint64_t>(cell[axis]) >> bit & 1U) << used++;
    }
  }
  return code;
}

template <typename T>
T read_number(const File& file, int64_t offset) {
  T value{};
  file.read(offset, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

// Its rows are the chunks' ids, starts and sizes. The first two are stored as steps, which this sums up.
void decode_index(BlockCache& blocks, const Extent& stored, bool is_gzipped, std::span<std::byte> out) {
  const std::array codecs{Codec{CodecKind::kGzip}};
  try {
    decode_chunk(blocks, std::span(codecs).first(is_gzipped ? 1 : 0), 0, stored, out);
  } catch (const ChunkFault& fault) {
    throw ChunkFault(fmt::format("the minishard's index is damaged: {}", fault.what()));
  }
  auto* rows = reinterpret_cast<uint64_t*>(out.data());
  const size_t count = out.size() / 24;
  std::partial_sum(rows, rows + count, rows);
  for (size_t i = 1; i < count; ++i) rows[count + i] += rows[count + i - 1] + rows[2 * count + i - 1];
}

}  // namespace

ShardPlace place_of(const Coords& cell, const Coords& grid, const Sharding& sharding) {
  const auto low_bits = [](uint64_t value, int count) {
    return static_cast<int64_t>(value & ((uint64_t{1} << count) - 1));
  };
  const uint64_t id = morton_code(cell, grid);
  const uint64_t shifted = sharding.preshift_bits == 64 ? 0 : id >> sharding.preshift_bits;
  const uint64_t hash = sharding.is_hashed ? murmur_hash(shifted) : shifted;
  return {id, low_bits(hash >> sharding.minishard_bits, sharding.shard_bits), low_bits(hash, sharding.minishard_bits)};
}

std::optional<Extent> find_in_shard(BlockCache& blocks, const std::shared_ptr<const File>& shard,
                                    const Sharding& sharding, const ShardPlace& place) {
  // Every offset counts from the end of the table of minishards.
  const int64_t base = int64_t{16} << sharding.minishard_bits;
  if (shard->size() < base) throw ChunkFault("the shard is shorter than its index");
  const auto extent_at = [&](uint64_t start, uint64_t size) {
    const auto available = static_cast<uint64_t>(shard->size() - base);
    if (start > available || size > available - start) throw ChunkFault("it or its index lies beyond the shard's end");
    return Extent{shard, base + static_cast<int64_t>(start), static_cast<int64_t>(size)};
  };
  const auto [start, end] = read_number<std::array<uint64_t, 2>>(*shard, 16 * place.minishard);
  if (start == end) return std::nullopt;
  const Extent stored = extent_at(start, end - start);
  // A gzip stream ends with its size.
  const int64_t size =
      sharding.has_gzipped_index ? read_number<uint32_t>(*shard, stored.offset + stored.size - 4) : stored.size;
  if (size % 24 != 0 || size > kMaxMinishardIndexBytes) {
    throw ChunkFault(fmt::format("the minishard's index is damaged, or exceeds the limit of {}",
                                 bytes_text(kMaxMinishardIndexBytes)));
  }
  if (size == 0) return std::nullopt;
  const BlockKey key{Digest(shard->version()).add("minishard").add(size), stored.offset};
  NonBlocking::note_use(key);
  const auto index = blocks.decoded(key, size, [&](std::span<std::byte> out) {
    decode_index(blocks, stored, sharding.has_gzipped_index, out);
    shard->check_unchanged();
  });
  const auto* rows = reinterpret_cast<const uint64_t*>(index->memory.data());
  const int64_t count = size / 24;
  const uint64_t* found = std::find(rows, rows + count, place.id);
  if (found == rows + count || found[2 * count] == 0) return std::nullopt;
  return extent_at(found[count], found[2 * count]);
}

}  // namespace patchfeed::precomputed
