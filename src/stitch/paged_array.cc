#include "stitch/paged_array.h"

#include "stitch/raw_file.h"

namespace patchfeed {

Coords compact_tile(const Coords& shape, int64_t elements) {
  Coords tile = Coords::filled(shape.rank(), 1);
  while (tile != shape && tile.product() * 2 <= elements) {
    for (int axis = shape.rank() - 1; axis >= 0 && tile.product() * 2 <= elements; --axis) {
      tile[axis] = std::min(shape[axis], tile[axis] * 2);
    }
  }
  return tile;
}

PagedArray::PagedArray(const Box& box, int64_t element_size, int64_t memory, std::string path)
    : box_(box),
      tile_(compact_tile(box.size, 32768)),
      tile_counts_(box.size),
      element_size_(element_size),
      tile_bytes_(tile_.product() * element_size),
      max_resident_(std::max<int64_t>(1, memory / (tile_bytes_ + 128))),
      path_(std::move(path)) {
  for (int axis = 0; axis < box.rank(); ++axis) tile_counts_[axis] = ceil_div(box.size[axis], tile_[axis]);
}

void PagedArray::update(int64_t channel, const Box& box, FunctionRef<void(const MutableView&)> visit) {
  visit_tiles(channel, box, true, visit);
}

void PagedArray::read(int64_t channel, const Box& box, FunctionRef<void(const View&)> visit) {
  visit_tiles(channel, box, false, [&](const MutableView& part) { visit({part.data, part.box, part.strides}); });
}

void PagedArray::visit_tiles(int64_t channel, const Box& box, bool writing,
                             FunctionRef<void(const MutableView&)> visit) {
  if (box.empty()) return;
  Box aligned = box;
  for (int axis = 0; axis < box.rank(); ++axis) {
    aligned.start[axis] -= (box.start[axis] - box_.start[axis]) % tile_[axis];
    aligned.size[axis] = box.end(axis) - aligned.start[axis];
  }
  for_each_tile(aligned, tile_, [&](const Box& cell) {
    int64_t number = channel;
    for (int axis = 0; axis < box.rank(); ++axis) {
      number = number * tile_counts_[axis] + (cell.start[axis] - box_.start[axis]) / tile_[axis];
    }
    Tile& tile = load(number);
    tile.dirty = tile.dirty || writing;
    visit(MutableView{tile.bytes.data(), cell, c_strides(tile_, element_size_)}.slice(intersect(cell, box)));
  });
}

PagedArray::Tile& PagedArray::load(int64_t number) {
  if (const auto found = by_number_.find(number); found != by_number_.end()) {
    resident_.splice(resident_.end(), resident_, found->second);
    return *found->second;
  }
  std::vector<std::byte> bytes = resident_.size() >= max_resident_ ? evict() : std::vector<std::byte>(tile_bytes_);
  // Holes, and all beyond the file's end, are zero.
  const int64_t stored = file_ ? read_fully(file_.get(), number * tile_bytes_, bytes) : 0;
  if (stored < 0) fail_to_write(path_);
  std::fill(bytes.begin() + stored, bytes.end(), std::byte{0});
  by_number_[number] = resident_.insert(resident_.end(), {number, false, std::move(bytes)});
  return resident_.back();
}

std::vector<std::byte> PagedArray::evict() {
  Tile& oldest = resident_.front();
  if (oldest.dirty && !file_) file_ = scratch_beside(path_);
  if (oldest.dirty && !write_fully(file_.get(), oldest.number * tile_bytes_, oldest.bytes)) fail_to_write(path_);
  std::vector<std::byte> bytes = std::move(oldest.bytes);
  by_number_.erase(oldest.number);
  resident_.pop_front();
  return bytes;
}

void PagedArray::release_memory() {
  while (!resident_.empty()) evict();
}

}  // namespace patchfeed
