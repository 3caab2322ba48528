#include "stitch/paged_array.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <iterator>

#include "base/text.h"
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

Mapping large_buffer(int64_t bytes) {
  Mapping buffer = Mapping::anonymous(bytes);
  madvise(buffer.data(), buffer.size(), MADV_HUGEPAGE);
  return buffer;
}

PagedArray::PagedArray(const Box& box, int64_t element_size, TileMemory& memory, std::string path)
    : box_(box),
      tile_(compact_tile(box.size, 32768)),
      tile_counts_(box.size),
      element_size_(element_size),
      tile_bytes_(tile_.product() * element_size),
      memory_(memory),
      max_resident_(std::max<int64_t>(1, memory.limit / (tile_bytes_ + 128))),
      path_(std::move(path)) {
  for (int axis = 0; axis < box.rank(); ++axis) tile_counts_[axis] = ceil_div(box.size[axis], tile_[axis]);
}

void PagedArray::update(int64_t channel, const Box& box, NextUse next_use,
                        FunctionRef<void(const MutableView&)> visit) {
  visit_tiles(channel, box, &next_use, visit);
}

void PagedArray::read(int64_t channel, const Box& box, FunctionRef<void(const View&)> visit) {
  visit_tiles(channel, box, nullptr, [&](const MutableView& part) { visit({part.data, part.box, part.strides}); });
}

Box PagedArray::widened_to_tiles(const Box& box) const {
  Box wider = box;
  for (int axis = 0; axis < box.rank(); ++axis) {
    wider.start[axis] -= (box.start[axis] - box_.start[axis]) % tile_[axis];
    wider.size[axis] = box.end(axis) - wider.start[axis];
  }
  return wider;
}

std::vector<Box> PagedArray::rows_of_tiles(const Box& box) const {
  std::vector<Box> rows;
  if (box.empty()) return rows;
  Coords size = tile_;
  size[size.rank() - 1] = kMaxCount;
  for_each_tile(widened_to_tiles(box), size, [&](const Box& row) { rows.push_back(intersect(row, box)); });
  return rows;
}

void PagedArray::visit_tiles(int64_t channel, const Box& box, const NextUse* next_use,
                             FunctionRef<void(const MutableView&)> visit) {
  if (box.empty()) return;
  for_each_tile(widened_to_tiles(box), tile_, [&](const Box& cell) {
    const int64_t number = number_of(channel, cell.start);
    Lock lock(mutex_);
    Tile& tile = pin(number, lock);
    lock.unlock();
    visit(MutableView{tile.bytes, cell, c_strides(tile_, element_size_)}.slice(intersect(cell, box)));
    lock.lock();
    if (next_use != nullptr) {
      tile.is_dirty = true;
      tile.next_use = (*next_use)(cell.start);
    }
    if (--tile.users == 0) idle_.emplace(tile.next_use, number);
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
  const auto node = tiles_.extract(number_of(channel, start));
  if (!node) return;
  const Tile& tile = node.mapped();
  idle_.erase({tile.next_use, node.key()});
  if (tile.bytes != nullptr) free_bytes_.push_back(tile.bytes);
  if (tile.offset >= 0) free_offsets_.push_back(tile.offset);
}

PagedArray::Tile& PagedArray::pin(int64_t number, Lock& lock) {
  Tile& tile = tiles_[number];
  moved_.wait(lock, [&] { return !tile.is_moving; });
  if (failure_) std::rethrow_exception(failure_);
  if (tile.bytes != nullptr) {
    idle_.erase({tile.next_use, number});
  } else {
    move(tile, lock, [&] {
      tile.bytes = free_bytes(lock);
      lock.unlock();
      if (tile.offset < 0) {
        std::memset(tile.bytes, 0, tile_bytes_);
      } else if (read_fully(file_.get(), tile.offset, std::span(tile.bytes, tile_bytes_)) != tile_bytes_) {
        fail_to_write(path_);
      }
    });
  }
  ++tile.users;
  return tile;
}

void PagedArray::move(Tile& tile, Lock& lock, FunctionRef<void()> work) {
  tile.is_moving = true;
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  if (!lock) lock.lock();
  tile.is_moving = false;
  moved_.notify_all();
  if (failure) std::rethrow_exception(failure_ = failure);
}

// Each thread gets a tile, however small the limit.
std::byte* PagedArray::free_bytes(Lock& lock) {
  if (free_bytes_.empty()) {
    if (in_slabs_ >= max_resident_ && !idle_.empty()) return evict(lock);
    const int64_t most = std::max<int64_t>(1, max_resident_ - in_slabs_);
    std::vector<Mapping>& spare = memory_.spare;
    std::erase_if(spare, [&](const Mapping& slab) { return slab.size() < tile_bytes_; });
    if (spare.empty()) {
      // Slabs double in size, so that a small subject takes little.
      const int64_t wanted = std::clamp(in_slabs_ * tile_bytes_, 256 * kKiB, 32 * kMiB) / tile_bytes_;
      spare.push_back(large_buffer(std::clamp<int64_t>(wanted, 1, most) * tile_bytes_));
    }
    std::byte* const slab = slabs_.emplace_back(std::move(spare.back())).data();
    spare.pop_back();
    const int64_t count = slabs_.back().size() / tile_bytes_;
    for (int64_t i = count; i-- > 0;) free_bytes_.push_back(slab + i * tile_bytes_);
    in_slabs_ += count;
  }
  std::byte* const bytes = free_bytes_.back();
  free_bytes_.pop_back();
  return bytes;
}

std::byte* PagedArray::evict(Lock& lock) {
  Tile& tile = tiles_.at(idle_.extract(std::prev(idle_.end())).value().second);
  if (tile.is_dirty) {
    move(tile, lock, [&] {
      if (!file_) file_ = scratch_beside(path_);
      if (tile.offset < 0) {
        if (free_offsets_.empty()) free_offsets_.push_back(std::exchange(file_size_, file_size_ + tile_bytes_));
        tile.offset = free_offsets_.back();
        free_offsets_.pop_back();
      }
      lock.unlock();
      if (!write_fully(file_.get(), tile.offset, std::span(tile.bytes, tile_bytes_))) fail_to_write(path_);
    });
  }
  tile.is_dirty = false;
  return std::exchange(tile.bytes, nullptr);
}

void PagedArray::release_memory() {
  Lock lock(mutex_);
  while (!idle_.empty() && !failure_) evict(lock);
  idle_.clear();
  free_bytes_.clear();
  give_slabs_back();
}

void PagedArray::give_slabs_back() {
  std::ranges::move(slabs_, std::back_inserter(memory_.spare));
  slabs_.clear();
  in_slabs_ = 0;
}

}  // namespace patchfeed
