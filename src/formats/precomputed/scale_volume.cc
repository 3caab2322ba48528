#include "formats/precomputed/scale_volume.h"

#include <algorithm>

#include "base/error.h"
#include "cache/work_buffer.h"
#include "formats/chunked_volume.h"
#include "formats/edge_chunk.h"
#include "formats/precomputed/shards.h"
#include "formats/tiff/direct_blocks.h"

namespace patchfeed::precomputed {
namespace {

using Input = std::span<const std::byte>;

Coords grid_of(const Layout& layout) {
  Coords grid = layout.size;
  for (int axis = 0; axis < 3; ++axis) grid[axis] = ceil_div(grid[axis], layout.chunk[axis]);
  return grid;
}

// The most that a chunk takes in its encoding, with or without gzip; negative if that is absurd. Compressed
// segmentation has an index for every voxel of its blocks, which may overhang the chunk.
int64_t max_stored_bytes(const Layout& layout, int64_t chunk_bytes) {
  if (layout.encoding == ChunkEncoding::kRaw) return max_encoded_size(chunk_bytes);
  if (layout.encoding == ChunkEncoding::kJpeg) return max_encoded_size(2 * chunk_bytes);
  Coords blocks = layout.chunk;
  Coords padded = layout.chunk;
  for (int axis = 0; axis < 3; ++axis) {
    blocks[axis] = ceil_div(blocks[axis], layout.block[axis]);
    padded[axis] = blocks[axis] * layout.block[axis];
  }
  const int64_t indices = checked_product(padded, 4 * layout.channels);
  return indices < 0 ? -1 : max_encoded_size(chunk_bytes + indices + 12 * layout.channels * blocks.product());
}

ChunkNames names_of(const Layout& layout, int64_t max_bytes) {
  if (const std::optional<Sharding>& sharding = layout.sharding) {
    const int digits = std::max(1, (sharding->shard_bits + 3) / 4);
    return {int64_t{1} << sharding->shard_bits,
            [digits](int64_t number) { return fmt::format("{:0{}x}.shard", number, digits); }, 0, File::kPageBytes};
  }
  const auto name_of = [layout](int64_t number) {
    const Coords cell = unravel(number, grid_of(layout));
    std::string name;
    for (int axis = 2; axis >= 0; --axis) {
      const int64_t start = cell[axis] * layout.chunk[axis];
      const int64_t end = std::min(start + layout.chunk[axis], layout.size[axis]);
      name += fmt::format("{}{}-{}", name.empty() ? "" : "_", layout.offset[axis] + start, layout.offset[axis] + end);
    }
    return name;
  };
  // CloudVolume adds the ending where it writes to a disk.
  return {grid_of(layout).product(), name_of, 0, max_bytes, ".gz"};
}

// A JPEG picture has the samples of a pixel side by side.
Coords order_within_chunk(const Layout& layout) {
  return layout.encoding == ChunkEncoding::kJpeg && layout.channels > 1 ? Coords{1, 2, 3, 0} : Coords();
}

class ScaleVolume final : public ChunkedVolume {
 public:
  ScaleVolume(const zarr::Tree& tree, const ArrayName& name, const ArrayInfo& info, const Layout& layout,
              std::shared_ptr<const File> document)
      : ChunkedVolume(tree.storage(), name.text(), info,
                      Digest(document->version()).add(tree.real_path(name.file + name.inner)),
                      {.order = order_within_chunk(layout), .own_files = true}),
        document_(std::move(document)),
        layout_(layout),
        max_bytes_(max_stored_bytes(layout, chunk_bytes())) {
    if (max_bytes_ < 0 || max_bytes_ > 4 * kMaxChunkBytes) {
      fail(ErrorCode::kData, "{}: its blocks are far larger than its chunks; write it again", name.text());
    }
    files_ = tree.chunks(name.file + name.inner, document_, names_of(layout, max_bytes_));
  }

  [[nodiscard]] const Digest& version() const override { return files_->whole_version(Volume::version()); }

 private:
  static Coords spatial(const Coords& all) { return Coords(std::span(all.end() - 3, 3)); }

  [[nodiscard]] int64_t file_of(const Coords& cell) const {
    return layout_.sharding ? place_of(spatial(cell), grid_of(layout_), *layout_.sharding).shard : index_of(cell);
  }

  [[nodiscard]] std::string chunk_name(const Coords& cell) const override {
    const std::string file = names_of(layout_, 0).name_of(file_of(cell));
    return layout_.sharding ? fmt::format("{} of {}", ChunkedVolume::chunk_name(cell), file) : "chunk " + file;
  }

  [[nodiscard]] std::optional<uint64_t> file_version(const Coords& cell) const override {
    return files_->version(file_of(cell));
  }

  [[nodiscard]] std::optional<StoredChunk> locate(const Coords& cell) const override {
    const std::optional<Member> file = files_->open(file_of(cell));
    if (!file) return std::nullopt;
    if (!layout_.sharding) return StoredChunk{file->bytes};
    const ShardPlace place = place_of(spatial(cell), grid_of(layout_), *layout_.sharding);
    const std::optional<Extent> bytes = find_in_shard(storage().blocks, file->bytes.file, *layout_.sharding, place);
    return bytes ? std::optional(StoredChunk{*bytes}) : std::nullopt;
  }

  void plan_stored(const Coords& /*cell*/, const StoredChunk& stored, ReadPlan& plan) const override {
    if (stored.bytes.size <= max_bytes_) plan.ranges.push_back(stored.bytes);
  }

  // A chunk file may be gzipped under its plain name, as a bucket keeps it for Content-Encoding. Raw voxels may start
  // like gzip too, but then have their exact size.
  [[nodiscard]] bool is_gzipped(const Extent& stored, Input data, size_t raw_size) const {
    if (layout_.sharding) return layout_.sharding->has_gzipped_data;
    if (layout_.encoding == ChunkEncoding::kRaw && data.size() == raw_size) return stored.file->name().ends_with(".gz");
    return data.size() > 2 && data[0] == std::byte{0x1f} && data[1] == std::byte{0x8b};
  }

  void decode(const Coords& cell, const StoredChunk& stored, std::span<std::byte> out) const override {
    const Extent& bytes = stored.bytes;
    if (bytes.size > max_bytes_) {
      throw ChunkFault(fmt::format("it takes {} bytes, far more than the {} that it holds", bytes.size, out.size()));
    }
    const Coords shape = intersect(box_of(cell), Box::whole(info().shape)).size;
    const int64_t element_size = size_of(info().encoding.dtype);
    const std::span<std::byte> voxels = out.first(shape.product() * element_size);
    const WorkBuffer packed(storage().blocks, max_bytes_);
    bytes.file->read_planned(bytes.offset, packed.bytes().first(bytes.size));
    Input data = packed.bytes().first(bytes.size);
    std::optional<WorkBuffer> unpacked;
    if (is_gzipped(bytes, data, voxels.size())) {
      const std::span<std::byte> room =
          layout_.encoding == ChunkEncoding::kRaw ? voxels : unpacked.emplace(storage().blocks, max_bytes_).bytes();
      data = room.first(decompress(CodecKind::kGzip, data, room));
    }
    if (layout_.encoding == ChunkEncoding::kJpeg) {
      decode_picture(data, shape[shape.rank() - 1], voxels);
      return pad_edge_chunk(out, spatial(shape), layout_.chunk, layout_.channels);
    }
    if (layout_.encoding == ChunkEncoding::kSegmentation) {
      decode_segmentation(data, spatial(shape), layout_, voxels);
    } else if (data.size() != voxels.size()) {
      throw ChunkFault(fmt::format("it holds {} bytes where its shape calls for {}", data.size(), voxels.size()));
    } else if (data.data() != voxels.data()) {
      std::ranges::copy(data, voxels.data());
    }
    pad_edge_chunk(out, shape, info().chunk, element_size);
  }

  // Its planes lie one below the other.
  void decode_picture(Input data, int64_t width, std::span<std::byte> voxels) const {
    tif::Page page;
    page.block[tif::kColumn] = static_cast<uint32_t>(width);
    page.block[tif::kRow] = static_cast<uint32_t>(std::ssize(voxels) / width / layout_.channels);
    page.block[tif::kSample] = static_cast<uint32_t>(layout_.channels);
    page.ycbcr = true;
    tif::decode_jpeg(page, "", data, voxels, std::nullopt);
  }

  void check_now_and_then() const override { document_->check_now_and_then(); }

  [[nodiscard]] int64_t decoder_bytes() const override {
    // An index has 24 bytes for each of its chunks, and is held beside its stored form.
    const int64_t index = layout_.sharding ? std::min(kMaxMinishardIndexBytes / 24, grid().product()) * 24 : 0;
    const int64_t buffers = max_bytes_ * (layout_.encoding == ChunkEncoding::kRaw ? 1 : 2);
    return 256 * kKiB + std::max(buffers, index + max_encoded_size(index));
  }

  std::shared_ptr<const File> document_;
  Layout layout_;
  int64_t max_bytes_;
  std::shared_ptr<ChunkSource> files_;
};

}  // namespace

std::unique_ptr<Volume> make_scale_volume(const zarr::Tree& tree, const ArrayName& name, const ArrayInfo& info,
                                          const Layout& layout, std::shared_ptr<const File> document) {
  return std::make_unique<ScaleVolume>(tree, name, info, layout, std::move(document));
}

}  // namespace patchfeed::precomputed
