#pragma once

#include "formats/volume.h"

// Going through a whole array in bounded memory.
namespace patchfeed {

// A tile of at most `max_elements`, made of whole chunks where one fits, so that each is decoded once. `chunk` may
// have rank 0.
Coords tile_of_chunks(const Coords& shape, const Coords& chunk, int64_t max_elements);

// Visits the values of a prepared volume as `dtype`, in dense tiles that the visitor may change.
void read_tiles(const Volume& volume, DType dtype, const Coords& tile, FunctionRef<void(const MutableView&)> visit,
                bool nodata_as_nan = false);

}  // namespace patchfeed
