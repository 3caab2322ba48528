#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "cache/work_buffer.h"
#include "formats/chunked_volume.h"
#include "formats/dense_volume.h"
#include "formats/tiff/direct_blocks.h"
#include "formats/tiff/large_jpeg_volume.h"
#include "formats/tiff/series.h"

namespace patchfeed::tif {
namespace {

// Strips are often a row or two, too small to be worth caching one by one.
constexpr int64_t kLeastChunkBytes = 128 * kKiB;

Coords to_coords(const std::array<uint32_t, kPageRank>& sizes) {
  Coords coords;
  for (const uint32_t size : sizes) coords.push_back(size);
  return coords;
}

// Samples narrower than their dtype are packed from the high bit down, and each row starts on a byte.
void widen_row(const std::byte* packed, int64_t first, int64_t count, int bits, std::byte* out) {
  const size_t element_size = bits > 8 ? 2 : 1;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t start = (first + i) * bits;
    const int64_t end = round_up(start + bits, 8);
    uint32_t window = 0;
    for (int64_t byte = start / 8; byte < end / 8; ++byte)
      window = window << 8U | std::to_integer<uint32_t>(packed[byte]);
    const uint32_t value = window >> (end - start - bits) & ((1U << bits) - 1);
    std::memcpy(out + i * element_size, &value, element_size);
  }
}

// A scanner leaves out tiles of empty glass.
Element fill_of(const Series& series, const ArrayInfo& info) {
  return element_of(info.nodata.value_or(series.contents().is_aperio ? 255 : 0), info.encoding).value_or(Element{});
}

bool are_cut_alike(const Page& a, const Page& b) {
  return a.block == b.block && a.compression == b.compression && a.tiled == b.tiled && a.ycbcr == b.ycbcr &&
         a.predictor == b.predictor && a.swapped == b.swapped && a.has_reversed_bits == b.has_reversed_bits;
}

class SeriesVolume final : public ChunkedVolume {
 public:
  SeriesVolume(Storage& storage, const std::string& name, const ArrayInfo& info, const Digest& version,
               const Series& series, int64_t decoder_bytes)
      : ChunkedVolume(storage, name, info, version, {fill_of(series, info)}),
        axis_of_(series.axis_of),
        type_(series.pages[0].page->type),
        decoder_bytes_(decoder_bytes) {
    pages_.reserve(series.pages.size());
    for (const PlacedPage& placed : series.pages) {
      if (files_.empty() || files_.back() != placed.contents->file) files_.push_back(placed.contents->file);
      if (layouts_.empty() || !are_cut_alike(layouts_.back(), *placed.page)) layouts_.push_back(*placed.page);
      pages_.push_back({static_cast<uint32_t>(files_.size() - 1), static_cast<uint32_t>(layouts_.size() - 1),
                        placed.page->directory});
    }
    const auto bytes = static_cast<int64_t>(pages_.size() * sizeof(PagePlace) +
                                            (layouts_.capacity() - 1) * sizeof(Page) + (files_.size() - 1) * kKiB);
    share_ = storage.budget.reserve(bytes, name);
  }

 private:
  struct PagePlace {
    uint32_t file = 0;
    uint32_t layout = 0;
    uint64_t directory = 0;
  };

  [[nodiscard]] const PagePlace& place_of(const Coords& cell) const {
    int64_t index = 0;
    for (int axis = 0; axis < cell.rank(); ++axis) {
      if (std::ranges::count(axis_of_, axis) == 0) index = index * info().shape[axis] + cell[axis];
    }
    return pages_[index];
  }

  // The strips' places would take a directory's parsing to learn, so the extent only names the file.
  [[nodiscard]] std::optional<StoredChunk> locate(const Coords& cell) const override {
    return StoredChunk{{files_[place_of(cell).file]}};
  }

  // The chunk's box on a page's own axes.
  [[nodiscard]] Box in_page(const Coords& cell) const {
    const Box in_array = box_of(cell);
    Box chunk = Box::whole(Coords::filled(kPageRank, 1));
    for (int own = 0; own < kPageRank; ++own) {
      if (axis_of_.at(own) < 0) continue;
      chunk.start[own] = in_array.start[axis_of_.at(own)];
      chunk.size[own] = in_array.size[axis_of_.at(own)];
    }
    return chunk;
  }

  // Pages of one series may be cut in different ways, so a chunk is whichever blocks overlap it.
  template <typename Visit>
  void for_each_block(const Coords& cell, bool only_locates, const Visit& visit) const {
    const PagePlace& place = place_of(cell);
    const std::shared_ptr<const File>& file = files_[place.file];
    if (const Page& page = layouts_[place.layout]; is_direct(page) || (only_locates && page.tiled)) {
      const DirectBlocks direct(storage().blocks, file, place.directory);
      return for_each_box(cell, page, [&](const Box& box) { visit(direct, page, box); });
    }
    TiffFile tiff(file, place.directory);
    const Page page = tiff.page();
    if (page.type != type_) file->fail_changed();
    for_each_box(cell, page, [&](const Box& box) { visit(tiff, page, box); });
  }

  void for_each_box(const Coords& cell, const Page& page, FunctionRef<void(const Box&)> visit) const {
    const Box inside = intersect(in_page(cell), Box::whole(to_coords(type_.shape)));
    const Coords block = to_coords(page.block);
    Box blocks = inside;
    for (int own = 0; own < kPageRank; ++own) {
      const int64_t end = round_up(inside.end(own), block[own]);
      blocks.start[own] -= inside.start[own] % block[own];
      blocks.size[own] = (page.tiled ? end : std::min<int64_t>(end, type_.shape.at(own))) - blocks.start[own];
    }
    for_each_tile(blocks, block, visit);
  }

  void plan_stored(const Coords& cell, const StoredChunk& /*stored*/, ReadPlan& plan) const override {
    for_each_block(cell, true, [&](auto& blocks, const Page& page, const Box& block) {
      if (std::optional<Extent> range = blocks.locate_block(page, block.start))
        plan.ranges.push_back(std::move(*range));
    });
  }

  void decode(const Coords& cell, const StoredChunk& /*stored*/, std::span<std::byte> out) const override {
    const Box chunk = in_page(cell);
    if (!Box::whole(to_coords(type_.shape)).contains(chunk)) std::ranges::fill(out, std::byte{0});
    const MutableView target{out.data(), chunk, c_strides(chunk.size, size_of(info().encoding.dtype))};
    for_each_block(cell, false,
                   [&](auto& blocks, const Page& page, const Box& box) { decode_block(blocks, page, box, target); });
  }

  template <typename Blocks>
  void decode_block(Blocks& blocks, const Page& page, const Box& block, const MutableView& target) const {
    const int bits = type_.bits;
    const int64_t element_size = size_of(info().encoding.dtype);
    const int64_t row_bytes = ceil_div(block.size[kColumn] * block.size[kSample] * bits, 8);
    const int64_t bytes = row_bytes * block.size[kRow];
    const bool direct = bits % 8 == 0 && target.box.contains(block) && block.size[kColumn] == target.box.size[kColumn];
    std::optional<WorkBuffer> buffer;
    if (!direct) buffer.emplace(storage().blocks, bytes);
    const std::span<std::byte> decoded = buffer ? buffer->bytes() : std::span(target.at(block.start), bytes);
    const bool written = blocks.read_block(page, block.start, decoded);
    if (direct && written) return;

    const Box part = intersect(block, target.box);
    const int64_t first = (part.start[kColumn] - block.start[kColumn]) * block.size[kSample];
    const int64_t count = part.size[kColumn] * part.size[kSample];
    for_each_tile(part, {1, 1, 1, part.size[kColumn], part.size[kSample]}, [&](const Box& row) {
      const std::byte* from = decoded.data() + (row.start[kRow] - block.start[kRow]) * row_bytes;
      std::byte* to = target.at(row.start);
      if (!written) {
        for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * element_size, fill().data(), element_size);
      } else if (bits % 8 == 0) {
        std::memcpy(to, from + first * element_size, count * element_size);
      } else {
        widen_row(from, first, count, bits, to);
      }
    });
  }

  // A stat of each of thousands of slices would outweigh a read, so each read checks a few, in turn.
  void check_now_and_then() const override {
    constexpr size_t kFilesAtOnce = 8;
    const size_t first = next_checked_.fetch_add(kFilesAtOnce, std::memory_order_relaxed);
    for (size_t i = 0; i < std::min(kFilesAtOnce, files_.size()); ++i)
      files_[(first + i) % files_.size()]->check_now_and_then();
  }

  [[nodiscard]] int64_t decoder_bytes() const override { return decoder_bytes_; }

  std::array<int, kPageRank> axis_of_;
  PageType type_;
  int64_t decoder_bytes_;
  std::vector<std::shared_ptr<const File>> files_;
  std::vector<Page> layouts_;  // one for each run of pages that are cut alike
  std::vector<PagePlace> pages_;
  mutable std::atomic<size_t> next_checked_ = 0;
  Budget::Share share_;
};

// Raw pages at equal distances are one strided array.
std::optional<DenseArray> as_dense(const Series& series, const ArrayInfo& info) {
  const PlacedPage& first = series.pages[0];
  const int64_t element_size = size_of(info.encoding.dtype);
  const int64_t page_bytes = to_coords(first.page->type.shape).product() * element_size;
  const int64_t step = series.pages.size() > 1 ? series.pages[1].page->raw_offset - first.page->raw_offset : page_bytes;
  if (first.page->raw_offset < 0 || step < page_bytes || step > std::max(page_bytes, first.contents->file->size()))
    return std::nullopt;
  for (size_t i = 1; i < series.pages.size(); ++i) {
    const PlacedPage& placed = series.pages[i];
    if (placed.contents->file != first.contents->file ||
        placed.page->raw_offset - series.pages[i - 1].page->raw_offset != step)
      return std::nullopt;
  }
  Coords strides = info.shape;
  const Coords in_page = c_strides(to_coords(first.page->type.shape), element_size);
  for (int own = 0; own < kPageRank; ++own) {
    if (series.axis_of.at(own) >= 0) strides[series.axis_of.at(own)] = in_page[own];
  }
  int64_t pages = 1;
  for (int axis = info.shape.rank() - 1; axis >= 0; --axis) {
    if (std::ranges::count(series.axis_of, axis) == 0)
      strides[axis] = step * std::exchange(pages, pages * info.shape[axis]);
  }
  return DenseArray{
      {{.file = first.contents->file, .offset = first.page->raw_offset, .bytes = (pages - 1) * step + page_bytes}},
      strides};
}

Coords chunk_of(const Series& series, int64_t element_size) {
  const Page& page = *series.pages[0].page;
  Coords block = to_coords(page.block);
  if (!page.tiled) {
    const int64_t strips = ceil_div(kLeastChunkBytes, block.product() * element_size);
    block[kRow] = std::min<int64_t>(block[kRow] * strips, page.type.shape[kRow]);
  }
  Coords chunk = Coords::filled(series.shape.rank(), 1);
  for (int own = 0; own < kPageRank; ++own) {
    if (series.axis_of.at(own) >= 0) chunk[series.axis_of.at(own)] = block[own];
  }
  return chunk;
}

}  // namespace

std::unique_ptr<Volume> make_series_volume(Storage& storage, const std::string& name, const Series& series,
                                           ArrayInfo info) {
  const PlacedPage& first = series.pages[0];
  for (const PlacedPage& placed : series.pages) check_supported(*placed.page, placed.contents->file->name());
  info.shape = series.shape;
  info.encoding.dtype = first.page->type.dtype().value_or(DType::kUInt8);
  (void)info.checked_bytes(name);
  const int64_t element_size = size_of(info.encoding.dtype);
  if (std::optional<DenseArray> dense = as_dense(series, info)) {
    info.encoding.swapped = first.page->swapped && element_size > 1;
    return make_dense_volume(storage, name, info, std::move(*dense));
  }

  Digest version = Digest().add("TIFF");
  int64_t decoder_bytes = 0;
  for (const PlacedPage& placed : series.pages) {
    version.add(placed.contents->file->version()).add(static_cast<int64_t>(placed.page->directory));
    const int64_t bytes = checked_product(to_coords(placed.page->block), element_size);
    if (bytes < 0 || bytes > ChunkedVolume::kMaxChunkBytes) {
      fail(ErrorCode::kData, "{}: a strip or tile exceeds the limit of {}; write it again in smaller tiles",
           placed.contents->file->name(), bytes_text(ChunkedVolume::kMaxChunkBytes));
    }
    // A block and its stored bytes, the codec's state, and the directory with the places of all its blocks.
    const int64_t blocks = to_coords(placed.page->type.shape).product() / (bytes / element_size);
    const int64_t directory =
        2 * placed.contents->directory_bytes + 32 * std::min(blocks, placed.contents->file->size() / 4);
    const int64_t own = is_picture(*placed.page) ? picture_decoder_bytes(*placed.page, bytes) : directory;
    decoder_bytes = std::max(decoder_bytes, 2 * max_encoded_size(bytes) + kMiB + own);
  }
  info.access = Access::kDecoded;
  info.chunk = chunk_of(series, element_size);
  info.codec = codec_name(first.page->compression);
  auto tiles = std::make_unique<SeriesVolume>(storage, name, info, version, series, decoder_bytes);
  return bypass_caches_if_large(storage, std::move(tiles), series, fill_of(series, info));
}

}  // namespace patchfeed::tif
