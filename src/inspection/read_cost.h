#pragma once

#include "formats/volume.h"

// What it takes to read one patch at a random place inside an array, on average, with nothing cached.
namespace patchfeed {

// `size` on the array's last spatial axes, all of the others, and no more than the array has. Throws kUsage.
Coords patch_in(const Volume& volume, const Coords& size);

// The bytes decoded, or else the pages read in C order, for each byte of the patch.
double read_amplification(const ArrayInfo& info, const Coords& patch);
// The same if the array were stored in chunks of this shape.
double chunk_amplification(const Coords& shape, const Coords& chunk, const Coords& patch);

// The chunks that make such reads cheapest, given that each chunk also costs a look-up and a request.
Coords best_chunks(const ArrayInfo& info, const Coords& patch);

}  // namespace patchfeed
