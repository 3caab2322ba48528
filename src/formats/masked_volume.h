#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "cache/storage.h"
#include "formats/volume.h"

namespace patchfeed {

// What a file says of its values that one scale and one nodata cannot express.
struct PixelRules {
  // Either of these makes the values float32. They need integers, float32 or float64, with no scale of their own.
  std::vector<Scale> channel_scales;  // one for each channel
  std::vector<float> curve;           // the value for each bit pattern of an element of 8 or 16 bits

  // These say which voxels are missing, beside the nodata.
  std::shared_ptr<Volume> mask;                       // has the array's axes but for its channels, and is 0 there
  std::optional<int64_t> alpha;                       // the channel that is 0 there, and is itself never missing
  std::optional<std::array<double, 2>> nodata_range;  // stored values that stand for the nodata, both ends included
};

// `stored` with the values that its file means. Those of missing voxels are kept, until mark_missing(). Returns
// `stored` itself if there is nothing to recode. Throws kResources.
std::unique_ptr<Volume> make_masked_volume(Storage& storage, std::unique_ptr<Volume> stored, PixelRules rules);

// Whether the volume has missing voxels that its info().nodata does not tell.
bool has_mask(const Volume& volume);

// The volume as streams read it. Where has_mask(), every missing voxel becomes the result's info().nodata, which is no
// value of the array, and the result has an `encoding.narrow`. Any other volume comes back as it is. `nodata` is a
// stored value that takes the place of the file's own tag, which counts only if `heeds_tag`.
std::unique_ptr<Volume> mark_missing(std::unique_ptr<Volume> volume, std::optional<long double> nodata = std::nullopt,
                                     bool heeds_tag = true);

}  // namespace patchfeed
