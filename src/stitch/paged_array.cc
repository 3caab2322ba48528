#include "stitch/paged_array.h"

#include "formats/writing/raw_file.h"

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
    Tile& tile = load(number_of(channel, cell.start));
    tile.dirty = tile.dirty || writing;
    visit(MutableView{tile.bytes.data(), cell, c_strides(tile_, element_size_)}.slice(intersect(cell, box)));
  });
}

int64_t PagedArray::number_of(int64_t channel, const Coords& start) const {
  int64_t number = channel;
  for (int axis = 0; axis < start.rank(); ++axis) {
    number = number * tile_counts_[axis] + (start[axis] - box_.start[axis]) / tile_[axis];
  }
  return number;
}

void PagedArray::discard(int64_t channel, const Coords& start) {
  const int64_t number = number_of(channel, start);
  if (const auto resident = by_number_.extract(number)) resident_.erase(resident.mapped());
  if (const auto stored = offsets_.extract(number)) free_offsets_.push_back(stored.mapped());
}

PagedArray::Tile& PagedArray::load(int64_t number) {
  if (const auto found = by_number_.find(number); found != by_number_.end()) {
    resident_.splice(resident_.end(), resident_, found->second);
    return *found->second;
  }
  std::vector<std::byte> bytes = resident_.size() >= max_resident_ ? evict() : std::vector<std::byte>(tile_bytes_);
  if (const auto stored = offsets_.find(number); stored == offsets_.end()) {
    std::ranges::fill(bytes, std::byte{0});
  } else if (read_fully(file_.get(), stored->second, bytes) != tile_bytes_) {
    fail_to_write(path_);
  }
  by_number_[number] = resident_.insert(resident_.end(), {number, false, std::move(bytes)});
  return resident_.back();
}

std::vector<std::byte> PagedArray::evict() {
  Tile& oldest = resident_.front();
  if (oldest.dirty) {
    if (!file_) file_ = scratch_beside(path_);
    if (!offsets_.contains(oldest.number)) {
      if (free_offsets_.empty()) free_offsets_.push_back(std::ssize(offsets_) * tile_bytes_);
      offsets_[oldest.number] = free_offsets_.back();
      free_offsets_.pop_back();
    }
    if (!write_fully(file_.get(), offsets_[oldest.number], oldest.bytes)) fail_to_write(path_);
  }
  std::vector<std::byte> bytes = std::move(oldest.bytes);
  by_number_.erase(oldest.number);
  resident_.pop_front();
  return bytes;
}

void PagedArray::release_memory() {
  while (!resident_.empty()) evict();
}

}  // namespace patchfeed
