#pragma once

namespace patchfeed {

// What the coordinates in a table count: the stream's voxels, or lengths in the world. kWorld is the world as the
// reference's format has it.
enum class Space { kVoxels, kWorld, kLps, kRas };

}  // namespace patchfeed
