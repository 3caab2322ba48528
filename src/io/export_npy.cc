#include "io/export_npy.h"

#include "io/npy_writer.h"
#include "transform/converter.h"

namespace patchfeed {
namespace {

// Whole chunks where they fit, so that each is decoded once.
Coords tile_for(const ArrayInfo& info, int64_t max_elements) {
  if (info.chunk.rank() == 0 || info.chunk.product() > max_elements) return slab_shape(info.shape, max_elements);
  Coords grid = info.shape;
  for (int axis = 0; axis < grid.rank(); ++axis) grid[axis] = ceil_div(info.shape[axis], info.chunk[axis]);
  Coords tile = slab_shape(grid, max_elements / info.chunk.product());
  for (int axis = 0; axis < tile.rank(); ++axis) tile[axis] = std::min(info.shape[axis], tile[axis] * info.chunk[axis]);
  return tile;
}

}  // namespace

void export_npy(const Volume& volume, const std::string& path, int64_t slab_bytes,
                FunctionRef<void(int64_t, int64_t)> progress) {
  const ArrayInfo& info = volume.info();
  const DType dtype = info.encoding.value_dtype();
  const int64_t element_size = size_of(dtype);
  const Converter converter(info.encoding, dtype, false);
  const Coords tile = tile_for(info, slab_bytes / element_size);
  const Mapping buffer = Mapping::anonymous(tile.product() * element_size);

  NpyWriter writer(path, dtype, info.shape.rank());
  int64_t done = 0;
  for_each_tile(Box::whole(info.shape), tile, [&](const Box& box) {
    const MutableView slab{buffer.data(), box, c_strides(box.size, element_size)};
    Reader reader(IoMode::kPread);
    volume.read_ahead(box);
    volume.read(box, reader, [&](const View& piece) { (void)converter.copy(piece, slab.slice(piece.box)); });
    writer.write({slab.data, box, slab.strides}, info.shape);
    progress(done += box.size.product(), info.shape.product());
  });
  writer.finish(info.shape);
}

}  // namespace patchfeed
