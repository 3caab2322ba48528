#include "stitch/tiles.h"

#include <limits>
#include "base/system.h"
#include "kernels/value_map.h"

namespace patchfeed {

Coords tile_of_chunks(const Coords& shape, const Coords& chunk, int64_t max_elements) {
  if (chunk.rank() == 0 || chunk.product() > max_elements) return slab_shape(shape, max_elements);
  Coords grid = shape;
  for (int axis = 0; axis < grid.rank(); ++axis) grid[axis] = ceil_div(shape[axis], chunk[axis]);
  Coords tile = slab_shape(grid, max_elements / chunk.product());
  for (int axis = 0; axis < tile.rank(); ++axis) tile[axis] = std::min(shape[axis], tile[axis] * chunk[axis]);
  return tile;
}

void read_tiles(const Volume& volume, DType dtype, const Coords& tile, FunctionRef<void(const MutableView&)> visit,
                bool nodata_as_nan) {
  const ArrayInfo& info = volume.info();
  const ValueMap converter(info.encoding, dtype, false,
                           {.nodata = nodata_as_nan ? info.nodata : std::nullopt,
                            .missing = nodata_as_nan ? std::numeric_limits<long double>::quiet_NaN() : 0});
  const Mapping buffer = Mapping::anonymous(tile.product() * size_of(dtype));
  for_each_tile(Box::whole(info.shape), tile, [&](const Box& box) {
    const MutableView slab{buffer.data(), box, c_strides(box.size, size_of(dtype))};
    Reader reader(IoMode::kPread);
    volume.read_ahead(box);
    volume.read(box, reader, [&](const View& piece) { (void)converter.copy(piece, slab.slice(piece.box)); });
    visit(slab);
  });
}

}  // namespace patchfeed
