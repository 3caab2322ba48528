#include "formats/b2nd/b2nd.h"

#include <cstring>

#include "cache/work_buffer.h"
#include "formats/b2nd/chunk.h"
#include "formats/b2nd/frame.h"
#include "formats/chunked_volume.h"

namespace patchfeed {
namespace b2nd {
namespace {

// What is decoded and cached at once: a block. But blocks start afresh in each chunk, so on an axis where they do not
// divide the chunks they form no regular grid, and a cell has the chunk's length.
Coords cell_shape(const Frame& frame) {
  Coords cell = frame.block;
  for (int axis = 0; axis < cell.rank(); ++axis) {
    if (frame.chunk[axis] % cell[axis] != 0 && frame.chunk[axis] < frame.shape[axis]) cell[axis] = frame.chunk[axis];
  }
  return cell;
}

ArrayInfo info_of(const Frame& frame) {
  return {.format = "Blosc2",
          .shape = frame.shape,
          .encoding = frame.encoding,
          .held_bytes = 8 * std::ssize(frame.offsets),
          .access = Access::kDecoded,
          .chunk = cell_shape(frame),
          .codec = frame.codec};
}

class BlockVolume final : public ChunkedVolume {
 public:
  BlockVolume(const Probe& probe, Frame frame)
      : ChunkedVolume(probe.storage, probe.name.file, info_of(frame), probe.file->version(), {}),
        file_(probe.file),
        frame_(std::move(frame)) {}

 private:
  using Chunk = b2nd::Chunk;  // not the base's own
  using Special = Chunk::Special;

  [[nodiscard]] int64_t offset_of(const Coords& cell) const {
    int64_t number = 0;
    for (int axis = 0; axis < cell.rank(); ++axis) {
      const int64_t length = frame_.chunk[axis];
      number = number * ceil_div(frame_.shape[axis], length) + cell[axis] * info().chunk[axis] / length;
    }
    return frame_.offsets[number];
  }
  static Special special_of(int64_t offset) { return static_cast<Special>(static_cast<uint64_t>(offset) >> 56U & 7U); }

  [[nodiscard]] Chunk chunk_at(int64_t offset) const {
    return {*file_, frame_.chunks_start + std::min(offset, frame_.chunks_end), frame_.chunks_end,
            frame_.blocks_in_chunk().product() * frame_.block_bytes()};
  }

  // Visits each block of the cell with its number in the chunk, and those of its voxels that are the cell's.
  void for_each_block(const Coords& cell, FunctionRef<void(int64_t, const Box&)> visit) const {
    const Coords blocks = frame_.blocks_in_chunk();
    for_each_tile(box_of(cell), frame_.block, [&](const Box& voxels) {
      int64_t number = 0;
      for (int axis = 0; axis < voxels.rank(); ++axis)
        number = number * blocks[axis] + voxels.start[axis] % frame_.chunk[axis] / frame_.block[axis];
      visit(number, voxels);
    });
  }

  void list_ranges(const Coords& cell, FunctionRef<void(int64_t, int64_t)> visit) const {
    const int64_t offset = offset_of(cell);
    if (offset < 0) return;
    const Chunk chunk = chunk_at(offset);
    for_each_block(cell, [&](int64_t block, const Box&) { chunk.list_ranges(block, frame_.block_bytes(), visit); });
  }

  [[nodiscard]] std::optional<StoredChunk> locate(const Coords& cell) const override {
    if (const int64_t offset = offset_of(cell); offset < 0 && special_of(offset) == Special::kZeros)
      return std::nullopt;
    StoredChunk stored;
    list_ranges(cell, [&](int64_t offset, int64_t size) { stored.bytes = {file_, offset, size}; });
    return stored;
  }

  void plan_stored(const Coords& cell, const StoredChunk& /*stored*/, ReadPlan& plan) const override {
    list_ranges(cell, [&](int64_t offset, int64_t size) { plan.ranges.push_back({file_, offset, size}); });
  }

  void decode(const Coords& cell, const StoredChunk& /*stored*/, std::span<std::byte> out) const override {
    const int64_t element_size = size_of(frame_.encoding.dtype);
    const int64_t offset = offset_of(cell);
    if (offset < 0) return Chunk::fill(special_of(offset), element_size, out);
    const Chunk chunk = chunk_at(offset);
    BlockCache& cache = storage().blocks;
    if (info().chunk == frame_.block) {
      return for_each_block(cell, [&](int64_t block, const Box&) { chunk.decode_block(cache, block, out); });
    }
    const WorkBuffer buffer(cache, frame_.block_bytes());
    const MutableView to{out.data(), box_of(cell), c_strides(info().chunk, element_size)};
    for_each_block(cell, [&](int64_t block, const Box& voxels) {
      chunk.decode_block(cache, block, buffer.bytes());
      const View from{buffer.bytes().data(), voxels, c_strides(frame_.block, element_size)};
      const int64_t length = voxels.size[voxels.rank() - 1];
      for_each_tile(voxels, slab_shape(voxels.size, length),
                    [&](const Box& row) { std::memcpy(to.at(row.start), from.at(row.start), length * element_size); });
    });
  }

  void check_now_and_then() const override { file_->check_now_and_then(); }

  [[nodiscard]] int64_t decoder_bytes() const override {
    return Chunk::decoder_bytes(frame_.block_bytes()) + (info().chunk == frame_.block ? 0 : frame_.block_bytes());
  }

  std::shared_ptr<const File> file_;
  Frame frame_;
};

}  // namespace
}  // namespace b2nd

const Format kB2ndFormat{"Blosc2", b2nd::is_frame, [](const Probe& probe) -> std::unique_ptr<Volume> {
                           return std::make_unique<b2nd::BlockVolume>(probe, b2nd::read_frame(probe));
                         }};

}  // namespace patchfeed
