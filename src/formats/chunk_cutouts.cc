#include "formats/chunk_cutouts.h"

#include <cstring>

namespace patchfeed {

Cutout ChunkCutouts::cutout_at(const Box& part) const {
  int64_t first = 0;
  int64_t last = 0;
  for (int axis = 0; axis < part.rank(); ++axis) {
    first += (part.start[axis] - chunk_.start[axis]) * strides_[axis];
    last += (part.end(axis) - 1 - chunk_.start[axis]) * strides_[axis];
  }
  return {static_cast<uint32_t>(first), static_cast<uint32_t>(last),
          static_cast<uint32_t>(part.size.product() * element_size_)};
}

Box ChunkCutouts::box_of(const Cutout& cutout) const {
  Box box = chunk_;
  for (int axis = 0; axis < box.rank(); ++axis) {
    const int64_t first = cutout.first / strides_[axis] % chunk_.size[axis];
    box.start[axis] += first;
    box.size[axis] = cutout.last / strides_[axis] % chunk_.size[axis] - first + 1;
  }
  return box;
}

View ChunkCutouts::view_of(const Cutout& cutout, const std::byte* stored) const {
  View view{stored, box_of(cutout), strides_};
  int64_t stride = element_size_;
  for (int place = order_.rank() - 1; place >= 0; --place) {
    view.strides[axis_at(place)] = stride;
    stride *= view.box.size[axis_at(place)];
  }
  return view;
}

void ChunkCutouts::copy(const Cutout& cutout, const std::byte* chunk, std::byte* out) const {
  const View from{chunk + cutout.first, box_of(cutout), strides_};
  // A row takes in the fastest axes as far as they lie together, and a tile is the rows along one more.
  Coords tile = Coords::filled(order_.rank(), 1);
  int64_t row = element_size_;
  int64_t rows = 1;
  int64_t pitch = 0;
  for (int place = order_.rank() - 1; place >= 0 && pitch == 0; --place) {
    const int axis = axis_at(place);
    tile[place] = from.box.size[axis];
    if (strides_[axis] == row) {
      row *= tile[place];
    } else {
      rows = tile[place];
      pitch = strides_[axis];
    }
  }
  Coords size = tile;
  for (int place = 0; place < size.rank(); ++place) size[place] = from.box.size[axis_at(place)];
  for_each_tile(Box::whole(size), tile, [&](const Box& part) {
    const std::byte* source = from.data;
    for (int place = 0; place < size.rank(); ++place) source += part.start[place] * strides_[axis_at(place)];
    for (int64_t i = 0; i < rows; ++i, out += row) std::memcpy(out, source + i * pitch, row);
  });
}

}  // namespace patchfeed
