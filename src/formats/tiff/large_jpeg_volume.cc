#include "formats/tiff/large_jpeg_volume.h"

#include <tiffio.h>

#include "base/error.h"
#include "base/tally.h"
#include "cache/work_buffer.h"
#include "formats/codecs.h"
#include "formats/tiff/direct_blocks.h"

namespace patchfeed::tif {
namespace {

constexpr int64_t kLeastBytes = kGiB;
constexpr int64_t kLeastSide = 96;

// Its axes are rows, columns and samples.
class LargeJpegVolume final : public Volume {
 public:
  LargeJpegVolume(Storage& storage, std::unique_ptr<Volume> tiles, const Series& series, const Element& fill)
      : Volume(tiles->name(), tiles->info(), tiles->version()),
        blocks_(storage.blocks),
        tiles_(std::move(tiles)),
        file_(series.contents().file),
        page_(series.page()),
        fill_(fill) {}

  void read(const Box& box, Reader& reader, PieceSink sink) const override {
    if (!is_patch(box)) return tiles_->read(box, reader, sink);
    const DirectBlocks direct(blocks_, file_, page_.directory);
    const WorkBuffer buffer(blocks_, info().chunk.product());
    for_each_stored_tile(box, [&](const Box& tile) {
      const Box part = intersect(box, tile);
      if (decode(direct, tile, part, buffer.bytes())) {
        sink(View{buffer.bytes().data(), tile, c_strides(tile.size, 1)}.slice(part));
      } else {
        sink({fill_.data(), part, {0, 0, 0}});
      }
    });
    file_->check_unchanged();
  }

  void plan(const Box& box, ReadPlan& plan) const override {
    if (!is_patch(box)) return tiles_->plan(box, plan);
    if (plan.blocks_only) return;
    try {
      const DirectBlocks direct(blocks_, file_, page_.directory);
      for_each_stored_tile(box, [&](const Box& tile) {
        if (auto range = direct.locate_block(page_, in_page(tile))) plan.ranges.push_back(std::move(*range));
      });
    } catch (const ChunkFault&) {
      return;  // the read reports it
    } catch (const Error&) {
      return;
    }
  }

  [[nodiscard]] int64_t mappable_bytes() const override { return tiles_->mappable_bytes(); }
  [[nodiscard]] int64_t working_bytes() const override { return tiles_->working_bytes(); }

 private:
  // Whoever reads one channel or a thin strip comes back for the rest of its tiles, so those go to the block cache.
  [[nodiscard]] bool is_patch(const Box& box) const {
    return box.size[0] >= kLeastSide && box.size[1] >= kLeastSide && box.size[2] == info().shape[2];
  }

  static Coords in_page(const Box& tile) { return {0, 0, tile.start[0], tile.start[1], 0}; }

  void for_each_stored_tile(const Box& box, FunctionRef<void(const Box&)> visit) const {
    Box tiles = box;
    for (int axis = 0; axis < 2; ++axis) {
      tiles.start[axis] -= box.start[axis] % info().chunk[axis];
      tiles.size[axis] = round_up(box.end(axis), info().chunk[axis]) - tiles.start[axis];
    }
    for_each_tile(tiles, info().chunk, visit);
  }

  bool decode(const DirectBlocks& direct, const Box& tile, const Box& part, std::span<std::byte> out) const try {
    const Box wanted{{part.start[0] - tile.start[0], part.start[1] - tile.start[1]}, {part.size[0], part.size[1]}};
    const double before = thread_cpu_seconds();
    const bool is_written = direct.read_block(page_, in_page(tile), out, wanted);
    thread_tally().decode_seconds += thread_cpu_seconds() - before;
    ++thread_tally().chunks_decoded;
    return is_written;
  } catch (const ChunkFault& fault) {
    fail(ErrorCode::kData, "{}: {}; restore the file from a good copy, or write it again", name(), fault.what());
  }

  BlockCache& blocks_;
  std::unique_ptr<Volume> tiles_;  // never prepared, which keeps it out of the disk cache
  std::shared_ptr<const File> file_;
  Page page_;
  Element fill_;
};

}  // namespace

std::unique_ptr<Volume> bypass_caches_if_large(Storage& storage, std::unique_ptr<Volume> tiles, const Series& series,
                                               const Element& fill) {
  const Page& page = series.page();
  const bool is_jpeg = page.compression == COMPRESSION_JPEG && is_picture(page) && page.tiled;
  const bool is_one_picture = series.shape.rank() == 3 && series.axis_of == std::array{-1, -1, 0, 1, 2};
  if (!is_jpeg || !is_one_picture || !series.contents().file->is_local() || series.shape.product() < kLeastBytes)
    return tiles;
  return std::make_unique<LargeJpegVolume>(storage, std::move(tiles), series, fill);
}

}  // namespace patchfeed::tif
