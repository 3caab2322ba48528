#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "base/error.h"
#include "cache/work_buffer.h"
#include "formats/chunked_volume.h"
#include "formats/dicom/frames.h"
#include "formats/dicom/helper.h"
#include "formats/header_fields.h"
#include "formats/unpacker.h"

namespace patchfeed::dicom {
namespace {

using Bytes = std::span<std::byte>;

// An open file, beside the copies of its path.
constexpr int64_t kBytesForAnOpenFile = 512;
constexpr int64_t kInflaterBytes = 512 * kKiB;

void unpack_bits(const std::byte* packed, int64_t first_bit, Bytes out) {
  for (int64_t i = 0, bit = first_bit; i < std::ssize(out); ++i, ++bit) {
    out[i] = (packed[bit >> 3] >> (bit & 7)) & std::byte{1};
  }
}

// Frames of single bits, as a SEG has them. Unpacking the rows of a read is quicker than any cache.
class BitVolume final : public Volume {
 public:
  BitVolume(const std::string& name, const ArrayInfo& info, const Digest& version, std::vector<StoredFrame> frames)
      : Volume(name, info, version), frames_(std::move(frames)) {}

  void read(const Box& box, Reader& /*reader*/, PieceSink sink) const override {
    const int64_t width = info().shape[2];
    const int64_t rows = std::clamp<int64_t>(kPieceBytes / width, 1, std::max<int64_t>(box.size[1], 1));
    std::vector<std::byte> packed(rows * width / 8 + 2);
    std::vector<std::byte> values(rows * box.size[2]);
    for_each_tile(box, {1, rows, box.size[2]}, [&](const Box& part) {
      const auto [bytes, first_bit] = place_of(part);
      bytes.file->read_planned(bytes.offset, Bytes(packed).first(bytes.size));
      bytes.file->check_unchanged();
      for (int64_t row = 0; row < part.size[1]; ++row) {
        unpack_bits(packed.data(), first_bit + row * width, Bytes(values).subspan(row * part.size[2], part.size[2]));
      }
      sink({values.data(), part, c_strides(part.size, 1)});
    });
  }

  void plan(const Box& box, ReadPlan& plan) const override {
    if (plan.blocks_only) return;
    for_each_tile(box, {1, box.size[1], box.size[2]},
                  [&](const Box& part) { plan.ranges.push_back(place_of(part).first); });
  }

  [[nodiscard]] int64_t mappable_bytes() const override { return 0; }
  [[nodiscard]] int64_t working_bytes() const override { return 2 * kPieceBytes; }

 private:
  static constexpr int64_t kPieceBytes = 64 * kKiB;

  // The bytes of a box in one frame, and its first bit in them.
  [[nodiscard]] std::pair<Extent, int64_t> place_of(const Box& part) const {
    const StoredFrame& frame = frames_[part.start[0]];
    const int64_t width = info().shape[2];
    const int64_t first = frame.first_bit + part.start[1] * width + part.start[2];
    const int64_t end = frame.first_bit + (part.end(1) - 1) * width + part.end(2);
    return {{frame.bytes.file, frame.bytes.offset + first / 8, ceil_div(end, 8) - first / 8}, first % 8};
  }

  std::vector<StoredFrame> frames_;
};

// What GDCM's copies of a frame and its decoder take.
int64_t helper_memory(const StoredFrame& frame) {
  const Pixels& pixels = frame.pixels;
  const int64_t bytes = pixels.frame_bits() / 8;
  const int64_t decoding = pixels.coding == Coding::kJpeg2000 ? 3 * bytes + 10 * pixels.area() * pixels.samples
                           : pixels.coding == Coding::kJpegLs ? 5 * bytes
                                                              : 10 * bytes;
  return kMiB + 4 * frame.bytes.size + decoding;
}

// Moves the fragments' contents together.
Bytes join_fragments(Bytes items) {
  const std::string_view text(reinterpret_cast<const char*>(items.data()), items.size());
  size_t joined = 0;
  for (size_t at = 0; at + 8 <= items.size() && HeaderFields(text, false).get<uint32_t>(at) == 0xe000'fffe;) {
    const size_t size = HeaderFields(text, false).get<uint32_t>(at + 4);
    if (size > items.size() - at - 8) throw ChunkFault("the file is truncated");
    std::memmove(items.data() + joined, items.data() + at + 8, size);
    joined += size;
    at += 8 + size;
  }
  if (joined == 0) throw ChunkFault("it has no fragment");
  return items.first(joined);
}

void decode_with_gdcm(BlockCache& blocks, const StoredFrame& frame, Bytes out) {
  const Pixels& pixels = frame.pixels;
  const WorkBuffer items(blocks, frame.bytes.size);
  frame.bytes.file->read_planned(frame.bytes.offset, items.bytes());
  const Request request{.question = pixels.coding == Coding::kJpeg       ? Question::kJpeg
                                    : pixels.coding == Coding::kJpegLs   ? Question::kJpegLs
                                    : pixels.coding == Coding::kJpeg2000 ? Question::kJpeg2000
                                                                         : Question::kRle,
                        .memory = helper_memory(frame),
                        .rows = pixels.rows,
                        .columns = pixels.columns,
                        .samples = pixels.samples,
                        .bits_allocated = pixels.bits_allocated,
                        .bits_stored = pixels.bits_stored,
                        .is_signed = static_cast<int16_t>(pixels.is_signed)};
  const Outcome outcome =
      ask_helper(frame.bytes.file->name(), request, join_fragments(items.bytes()), [&](int64_t) { return out; });
  if (outcome != Outcome::kDone) throw ChunkFault("GDCM cannot decode it to the size that the header gives");
}

Extent deflated_stream(const StoredFrame& frame) {
  return {frame.bytes.file, frame.deflated_from, frame.bytes.file->size() - frame.deflated_from};
}

void inflate(const StoredFrame& frame, Bytes out) {
  const std::unique_ptr<Unpacker> stream = make_unpacker(Packing::kDeflate, deflated_stream(frame));
  const auto fill = [&](Bytes part) {
    if (stream->read(part) != std::ssize(part)) throw ChunkFault("the file is truncated");
  };
  std::vector<std::byte> skipped(128 * kKiB);
  for (int64_t left = frame.bytes.offset; left > 0; left -= std::ssize(skipped)) {
    fill(Bytes(skipped).first(std::min(left, std::ssize(skipped))));
  }
  fill(out);
}

void to_little_endian(const Pixels& pixels, Bytes samples) {
  const size_t size = pixels.bits_allocated > 8 ? pixels.bits_allocated / 8 : pixels.is_words ? 2 : 1;
  for (size_t at = 0; at + size <= samples.size(); at += size) std::ranges::reverse(samples.subspan(at, size));
}

void interleave(const Pixels& pixels, Bytes planes, Bytes out) {
  const int64_t size = pixels.bits_allocated / 8;
  for (int64_t i = 0; i < pixels.area(); ++i) {
    for (int64_t c = 0; c < 3; ++c)
      std::memcpy(&out[(3 * i + c) * size], &planes[(c * pixels.area() + i) * size], size);
  }
}

// Two pixels are stored as their two lumas, and then the chroma that they share.
void share_chroma(Bytes halved, Bytes out) {
  for (size_t i = 0; i < out.size() / 3; ++i) {
    const size_t pair = i / 2 * 4;
    out[3 * i] = halved[pair + i % 2];
    out[3 * i + 1] = halved[pair + 2];
    out[3 * i + 2] = halved[pair + 3];
  }
}

// In fixed point, with JFIF's coefficients.
void ybr_to_rgb(Bytes samples) {
  const auto rounded = [](int value) { return static_cast<std::byte>(std::clamp((value + (1 << 19)) >> 20, 0, 255)); };
  for (size_t at = 0; at < samples.size(); at += 3) {
    const int luma = static_cast<int>(samples[at]) << 20;
    const int blue = static_cast<int>(samples[at + 1]) - 128;
    const int red = static_cast<int>(samples[at + 2]) - 128;
    samples[at] = rounded(luma + 1'470'104 * red);
    samples[at + 1] = rounded(luma - 360'853 * blue - 748'826 * red);
    samples[at + 2] = rounded(luma + 1'858'077 * blue);
  }
}

void look_up(const Pixels& pixels, const ValueTable& table, Bytes samples, Bytes out) {
  const int64_t in_size = pixels.bits_allocated / 8;
  const int64_t out_size = size_of(table.dtype);
  const int64_t range = int64_t{1} << pixels.bits_stored;
  const int64_t last = std::ssize(table.entries) / table.channels - 1;
  for (int64_t i = 0; i < pixels.area(); ++i) {
    uint16_t stored = 0;
    std::memcpy(&stored, &samples[i * in_size], in_size);
    int64_t value = (stored >> pixels.lowest_bit) & (range - 1);
    if (pixels.is_signed && value >= range / 2) value -= range;
    const int64_t entry = std::clamp<int64_t>(value - table.first, 0, last) * table.channels;
    for (int c = 0; c < table.channels; ++c) {
      std::memcpy(&out[(i * table.channels + c) * out_size], &table.entries[entry + c], out_size);
    }
  }
}

bool needs_rearranging(const Pixels& pixels) {
  return pixels.is_planar || pixels.colour == Colour::kYbrHalved || pixels.bits_allocated == 1;
}

class FrameVolume final : public ChunkedVolume {
 public:
  FrameVolume(Storage& storage, const std::string& name, const ArrayInfo& info, const Digest& version,
              std::vector<StoredFrame> frames, ValueTable table, bool has_many_files)
      : ChunkedVolume(storage, name, info, version, {.own_files = has_many_files}),
        frames_(std::move(frames)),
        table_(std::move(table)),
        has_many_files_(has_many_files) {
    for (const StoredFrame& frame : frames_) {
      int64_t bytes = needs_buffer(frame.pixels) ? stored_bytes(frame) : 0;
      if (frame.pixels.coding == Coding::kDeflated) bytes += kInflaterBytes;
      if (frame.pixels.is_encapsulated()) bytes += frame.bytes.size + kHelperBytes + helper_memory(frame);
      decoder_bytes_ = std::max(decoder_bytes_, bytes);
    }
  }

 private:
  [[nodiscard]] bool needs_buffer(const Pixels& pixels) const {
    return needs_rearranging(pixels) || pixels.coding == Coding::kBigEndian || !table_.entries.empty();
  }

  static int64_t stored_bytes(const StoredFrame& frame) {
    return frame.pixels.is_encapsulated() ? frame.pixels.frame_bits() / 8 : frame.bytes.size;
  }

  [[nodiscard]] std::optional<StoredChunk> locate(const Coords& cell) const override {
    return StoredChunk{frames_[cell[0]].bytes};
  }

  void decode(const Coords& cell, const StoredChunk& /*stored*/, Bytes out) const override {
    const StoredFrame& frame = frames_[cell[0]];
    const Pixels& pixels = frame.pixels;
    std::optional<WorkBuffer> buffer;
    if (needs_buffer(pixels)) buffer.emplace(storage().blocks, stored_bytes(frame));
    Bytes samples = buffer ? buffer->bytes() : out;
    if (pixels.is_encapsulated()) {
      decode_with_gdcm(storage().blocks, frame, samples);
    } else if (pixels.coding == Coding::kDeflated) {
      inflate(frame, samples);
    } else {
      frame.bytes.file->read_planned(frame.bytes.offset, samples);
    }
    if (pixels.coding == Coding::kBigEndian) to_little_endian(pixels, samples);
    if (pixels.bits_allocated == 1) return unpack_bits(samples.data(), frame.first_bit, out);
    samples = samples.subspan(frame.first_bit / 8);
    if (!table_.entries.empty()) return look_up(pixels, table_, samples, out);
    if (pixels.is_planar) {
      interleave(pixels, samples, out);
    } else if (pixels.colour == Colour::kYbrHalved) {
      share_chroma(samples, out);
    } else if (buffer) {
      std::memcpy(out.data(), samples.data(), out.size());
    }
    if (pixels.colour == Colour::kYbr || pixels.colour == Colour::kYbrHalved) ybr_to_rgb(out);
  }

  void plan_stored(const Coords& cell, const StoredChunk& /*stored*/, ReadPlan& plan) const override {
    const StoredFrame& frame = frames_[cell[0]];
    plan.ranges.push_back(frame.pixels.coding == Coding::kDeflated ? deflated_stream(frame) : frame.bytes);
  }

  // Only the files that a read touches are watched.
  [[nodiscard]] std::optional<uint64_t> file_version(const Coords& cell) const override {
    const File& file = *frames_[cell[0]].bytes.file;
    file.check_now_and_then();
    return file.version().low();
  }

  void check_now_and_then() const override {
    if (!has_many_files_) frames_[0].bytes.file->check_now_and_then();
  }

  [[nodiscard]] int64_t decoder_bytes() const override { return decoder_bytes_; }

  [[nodiscard]] std::string chunk_name(const Coords& cell) const override {
    if (!has_many_files_) return fmt::format("frame {}", cell[0] + 1);
    const std::string& path = frames_[cell[0]].bytes.file->name();
    return path.substr(path.rfind('/') + 1);
  }

  std::vector<StoredFrame> frames_;
  ValueTable table_;
  bool has_many_files_;
  int64_t decoder_bytes_ = 0;
};

std::string_view codec_name(Coding coding) {
  constexpr std::array<std::string_view, 7> kNames{"", "", "deflate", "jpeg", "jpeg-ls", "jpeg2000", "rle"};
  return kNames.at(static_cast<size_t>(coding));
}

// A frame that is far larger than its samples is followed by something else, such as padding.
void limit_extent(StoredFrame& frame) {
  if (!frame.pixels.is_encapsulated()) return;
  frame.bytes.size = std::min(frame.bytes.size, frame.pixels.frame_bits() / 4 + kMiB);
}

}  // namespace

std::unique_ptr<Volume> make_frame_volume(Storage& storage, const std::string& name, std::vector<StoredFrame> frames,
                                          ValueTable table) {
  const Pixels first = frames.front().pixels;
  if (first.bits_allocated == 1) table = {};
  ArrayInfo info{.format = "DICOM",
                 .shape = {std::ssize(frames), first.rows, first.columns},
                 .encoding = {table.entries.empty() ? first.dtype() : table.dtype}};
  if (first.samples == 3 || table.channels == 3) info.shape.push_back(3);
  info.chunk = info.shape;
  info.chunk[0] = 1;
  info.held_bytes = std::ssize(frames) * static_cast<int64_t>(sizeof(StoredFrame)) + 2 * std::ssize(table.entries);
  Digest version = Digest().add("DICOM frames 1").add(table.channels);
  std::set<const File*> files;
  bool is_native = true;
  bool is_plain = table.entries.empty();
  for (StoredFrame& frame : frames) {
    limit_extent(frame);
    const File& file = *frame.bytes.file;
    version.add(file.version()).add(frame.bytes.offset).add(frame.first_bit);
    if (files.insert(&file).second) info.held_bytes += kBytesForAnOpenFile + 2 * std::ssize(file.real_path());
    is_native &= frame.pixels.coding == Coding::kNative;
    is_plain &= !needs_rearranging(frame.pixels) && frame.pixels.colour != Colour::kYbr;
    if (info.codec.empty()) info.codec = codec_name(frame.pixels.coding);
  }
  if (is_native && first.bits_allocated == 1)
    return std::make_unique<BitVolume>(name, info, version, std::move(frames));
  info.access = is_native && is_plain ? Access::kInPlace : Access::kDecoded;
  return std::make_unique<FrameVolume>(storage, name, info, version, std::move(frames), std::move(table),
                                       files.size() > 1);
}

}  // namespace patchfeed::dicom
