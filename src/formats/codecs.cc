#include "formats/codecs.h"

#include <fmt/core.h>
#include <isa-l/crc.h>
#include <libdeflate.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.h"
#include "cache/work_buffer.h"

namespace patchfeed {
namespace {

using Input = std::span<const std::byte>;
using Output = std::span<std::byte>;

constexpr std::array<std::string_view, 15> kNames{"gzip",  "gzip",       "zstd",   "blosc",   "lzf",
                                                  "lz4",   "bzip2",      "lzma",   "deflate", "shuffle",
                                                  "delta", "fletcher32", "crc32c", "crc32",   "adler32"};

std::string_view name_of(CodecKind kind) { return kNames.at(static_cast<size_t>(kind)); }
bool is_checksum(const Codec& codec) { return codec.kind >= CodecKind::kFletcher32; }

// With the size a constant, the compiler turns this into vector interleaves; this file is built at -O3 for that.
template <size_t kSize>
void interleave(const std::byte* __restrict in, std::byte* __restrict out, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    for (size_t byte = 0; byte < kSize; ++byte) out[i * kSize + byte] = in[byte * count + i];
  }
}

void unshuffle(Input in, Output out, size_t size) {
  const size_t count = in.size() / size;
  if (size == 2) {
    interleave<2>(in.data(), out.data(), count);
  } else if (size == 4) {
    interleave<4>(in.data(), out.data(), count);
  } else if (size == 8) {
    interleave<8>(in.data(), out.data(), count);
  } else {
    for (size_t i = 0; i < count; ++i) {
      for (size_t byte = 0; byte < size; ++byte) out[i * size + byte] = in[byte * count + i];
    }
  }
  std::ranges::copy(in.subspan(count * size), out.data() + count * size);
}

void sum_deltas(Input in, Output out, size_t size, bool swapped) {
  if (in.size() % size != 0) throw ChunkFault("its deltas end in the middle of an element");
  const size_t unused_bits = 64 - 8 * size;
  uint64_t sum = 0;
  for (size_t at = 0; at < in.size(); at += size) {
    uint64_t value = 0;
    std::memcpy(&value, &in[at], size);
    sum += swapped ? __builtin_bswap64(value) >> unused_bits : value;
    value = swapped ? __builtin_bswap64(sum << unused_bits) : sum;
    std::memcpy(&out[at], &value, size);
  }
}

// Over big-endian words, as HDF5 has it. Each half is compared modulo 65535, where 0xffff is 0.
bool fletcher32_matches(Input data, uint32_t stored) {
  constexpr uint64_t kModulus = 65535;
  constexpr size_t kBytesBeforeOverflow = size_t{1} << 20;
  uint64_t low = 0;
  uint64_t high = 0;
  for (size_t at = 0; at < data.size(); low %= kModulus, high %= kModulus) {
    for (const size_t end = std::min(data.size(), at + kBytesBeforeOverflow); at < end; at += 2) {
      low += std::to_integer<uint64_t>(data[at]) << 8U;
      if (at + 1 < end) low += std::to_integer<uint64_t>(data[at + 1]);
      high += low;
    }
  }
  const auto equals = [&](uint32_t sum) {
    return (sum & 0xffffU) % kModulus == low && (sum >> 16U) % kModulus == high;
  };
  // HDF5 before 1.6.3 swapped the bytes of each half.
  return equals(stored) || equals((stored & 0x00ff00ffU) << 8U | (stored & 0xff00ff00U) >> 8U);
}

bool checksum_matches(CodecKind kind, Input data, uint32_t stored) {
  if (kind == CodecKind::kFletcher32) return fletcher32_matches(data, stored);
  if (kind == CodecKind::kCrc32) return libdeflate_crc32(0, data.data(), data.size()) == stored;
  if (kind == CodecKind::kAdler32) return libdeflate_adler32(1, data.data(), data.size()) == stored;
  auto* bytes = const_cast<unsigned char*>(reinterpret_cast<const unsigned char*>(data.data()));
  return ~crc32_iscsi(bytes, static_cast<int>(data.size()), ~0U) == stored;
}

Input strip_checksum(const Codec& codec, Input in) {
  uint32_t stored = 0;
  if (in.size() < sizeof stored) throw ChunkFault("it is cut short");
  const Input data = in.subspan(codec.checksum_first ? sizeof stored : 0, in.size() - sizeof stored);
  std::memcpy(&stored, codec.checksum_first ? in.data() : in.data() + data.size(), sizeof stored);
  if (!checksum_matches(codec.kind, data, stored)) {
    throw ChunkFault(fmt::format("its {} checksum is wrong", name_of(codec.kind)));
  }
  return data;
}

Input undo(const Codec& codec, Input in, Output out) {
  if (codec.kind < CodecKind::kShuffle) return out.first(decompress(codec.kind, in, out));
  if (in.size() > out.size()) throw ChunkFault("it holds more bytes than its shape calls for");
  if (codec.kind == CodecKind::kShuffle) {
    unshuffle(in, out, codec.element_size);
  } else {
    sum_deltas(in, out, codec.element_size, codec.swapped);
  }
  return out.first(in.size());
}

}  // namespace

std::string codecs_text(std::span<const Codec> codecs) {
  std::string text;
  for (const Codec& codec : codecs) text += fmt::format("{}{}", text.empty() ? "" : "+", name_of(codec.kind));
  return text;
}

int64_t max_encoded_size(int64_t size) { return size + size / 6 + 4 * kKiB; }

int64_t decoding_bytes(std::span<const Codec> codecs, int64_t size) {
  constexpr int64_t kContextBytes = 256 * kKiB;
  int64_t bytes = kContextBytes + max_encoded_size(size) * (codecs.size() > 1 ? 2 : 1);
  for (const Codec& codec : codecs) {
    if (codec.kind == CodecKind::kBlosc) bytes += 3 * std::min(size, 2 * kMiB);
    if (codec.kind == CodecKind::kBzip2) bytes += 4 * kMiB;
    if (codec.kind == CodecKind::kXz) bytes += size;
  }
  return bytes;
}

void decode_chunk(BlockCache& blocks, std::span<const Codec> codecs, uint32_t skipped, const Extent& stored,
                  Output out) {
  const int64_t bound = max_encoded_size(std::ssize(out));
  if (stored.size > bound) {
    throw ChunkFault(fmt::format("it takes {} bytes, far more than the {} that it holds", stored.size, out.size()));
  }
  const auto applies = [&](size_t step) {
    const bool changes_nothing = codecs[step].kind == CodecKind::kShuffle && codecs[step].element_size == 1;
    return (skipped >> step & 1U) == 0 && !changes_nothing;
  };
  size_t last_step = 0;
  while (last_step < codecs.size() && !applies(last_step)) ++last_step;

  // Steps alternate between two buffers, and the last writes the output.
  const WorkBuffer first(blocks, bound);
  std::optional<WorkBuffer> second;
  stored.file->read_planned(stored.offset, first.bytes().first(stored.size));
  Input data = first.bytes().first(stored.size);
  bool in_first = true;
  for (size_t step = codecs.size(); step-- > last_step;) {
    if (!applies(step)) continue;
    if (is_checksum(codecs[step])) {
      data = strip_checksum(codecs[step], data);
    } else if (step == last_step) {
      data = undo(codecs[step], data, out);
    } else {
      if (!second) second.emplace(blocks, bound);
      data = undo(codecs[step], data, in_first ? second->bytes() : first.bytes());
      in_first = !in_first;
    }
  }
  if (data.size() != out.size()) {
    throw ChunkFault(fmt::format("it holds {} bytes where its shape calls for {}", data.size(), out.size()));
  }
  if (data.data() != out.data()) std::ranges::copy(data, out.data());
}

}  // namespace patchfeed
