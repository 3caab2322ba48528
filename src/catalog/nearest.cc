#include "catalog/nearest.h"

#include <bit>
#include <cstring>

#include "base/search.h"
#include "catalog/grid_math.h"
#include "catalog/source.h"

namespace patchfeed {
namespace {

constexpr int64_t kBlock = 1024;

template <size_t kSize>
void gather_elements(const std::byte* row, std::span<const int64_t> offsets, std::byte* out) {
  for (size_t i = 0; i < offsets.size(); ++i) std::memcpy(out + i * kSize, row + offsets[i], kSize);
}

void gather(int64_t element_size, const std::byte* row, std::span<const int64_t> offsets, std::byte* out) {
  constexpr std::array kBySize{gather_elements<1>, gather_elements<2>, gather_elements<4>, gather_elements<8>};
  kBySize.at(std::countr_zero(static_cast<uint64_t>(element_size)))(row, offsets, out);
}

}  // namespace

void pick_along_axes(const View& piece, int64_t element_size, const Box& wanted, NearestOnAxis nearest_on_axis,
                     PieceSink sink) {
  const int last = piece.box.rank() - 1;
  const auto nearest = [&](int axis, int64_t place) { return axis == 0 ? place : nearest_on_axis(axis - 1, place); };
  Box served = wanted;
  for (int axis = 0; axis <= last; ++axis) {
    const auto first_at = [&](int64_t stored) {
      return first_where(wanted.size[axis], [&](int64_t i) { return nearest(axis, wanted.start[axis] + i) >= stored; });
    };
    served.start[axis] += first_at(piece.box.start[axis]);
    served.size[axis] = wanted.start[axis] + first_at(piece.box.end(axis)) - served.start[axis];
  }
  if (served.empty()) return;
  std::array<int64_t, kBlock> offsets;
  alignas(8) std::array<std::byte, kBlock * 8> buffer;
  Coords column_shape = served.size;
  column_shape[last] = kBlock;
  for_each_tile(served, column_shape, [&](const Box& column) {
    const int64_t length = column.size[last];
    for (int64_t i = 0; i < length; ++i) {
      offsets[i] = (nearest(last, column.start[last] + i) - piece.box.start[last]) * piece.strides[last];
    }
    for_each_tile(column, slab_shape(column.size, kBlock), [&](const Box& block) {
      const MutableView picked{buffer.data(), block, c_strides(block.size, element_size)};
      for_each_tile(block, slab_shape(block.size, length), [&](const Box& row) {
        Coords stored = piece.box.start;
        for (int axis = 0; axis < last; ++axis) stored[axis] = nearest(axis, row.start[axis]);
        gather(element_size, piece.at(stored), {offsets.data(), static_cast<size_t>(length)}, picked.at(row.start));
      });
      sink({picked.data, picked.box, picked.strides});
    });
  });
}

void pick_obliquely(const View& piece, int64_t element_size, const Box& wanted, const VoxelMap& map, PieceSink sink) {
  const int rank = piece.box.rank() - 1;
  const Box extent = spatial_part(piece.box);
  Box served = wanted;
  served.start[0] = piece.box.start[0];
  served.size[0] = piece.box.size[0];
  Coords row_shape = Coords::filled(rank + 1, 1);
  row_shape[rank] = kBlock;
  std::array<int64_t, kBlock> offsets;
  alignas(8) std::array<std::byte, kBlock * 8> buffer;
  for_each_tile(served, row_shape, [&](const Box& row) {
    const Box voxels = spatial_part(row);
    const auto [from, to] = run_within(map, voxels, extent);
    const VoxelMap::Vector origin = row_origin(map, voxels);
    const auto in_piece = [&](int axis, int64_t i) {
      const double position = origin[axis] + map.matrix[axis][rank - 1] * static_cast<double>(row.start[rank] + i);
      return nearest_voxel(position) - extent.start[axis];
    };
    if (from >= to) return;
    for (int64_t i = from; i < to; ++i) {
      int64_t offset = (row.start[0] - piece.box.start[0]) * piece.strides[0];
      for (int axis = 0; axis < rank; ++axis) offset += in_piece(axis, i) * piece.strides[axis + 1];
      offsets[i - from] = offset;
    }
    gather(element_size, piece.data, {offsets.data(), static_cast<size_t>(to - from)}, buffer.data());
    Box run = row;
    run.start[rank] += from;
    run.size[rank] = to - from;
    sink({buffer.data(), run, c_strides(run.size, element_size)});
  });
}

}  // namespace patchfeed
