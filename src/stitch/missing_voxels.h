#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/parallel.h"
#include "base/stitch_plan.h"
#include "formats/volume.h"

namespace patchfeed {

struct Storage;

// Where an array has its nodata in every channel. It reads the array in this process.
class MissingVoxels {
 public:
  // Null if the array is out of this process's reach, as it may be where the daemon runs elsewhere.
  static std::unique_ptr<MissingVoxels> open(const NodataSource& source, Heartbeat heartbeat);
  ~MissingVoxels();

  // Dense over `box`, which is on the source's `axes`: 0 where a voxel is missing, and else 1.
  [[nodiscard]] std::vector<std::byte> valid_in(const Box& box) const;

 private:
  explicit MissingVoxels(const NodataSource& source);

  std::unique_ptr<Storage> storage_;
  std::unique_ptr<Volume> volume_;
  Coords axes_;
  long double nodata_;
};

// The same for any prepared volume. `box` is on its `axes`, and all its others are channels.
std::vector<std::byte> valid_voxels(const Volume& volume, long double nodata, const Coords& axes, const Box& box);

// What marks missing voxels in a prediction of `dtype`: the source's own value unless a prediction is likely to be
// that, as 0 and any of `classes` are; or else NaN; or nothing.
std::optional<long double> nodata_for(const NodataSource& source, DType dtype, int64_t classes);

}  // namespace patchfeed
