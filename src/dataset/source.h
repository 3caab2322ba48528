#pragma once

#include <memory>
#include <vector>

#include "core/grid.h"
#include "dataset/source_spec.h"
#include "formats/volume.h"

namespace patchfeed {

// A volume as its subject sees it: the channel axis first, then the spatial axes in the spec's order.
class SourceArray {
 public:
  // Its channels are numbered from `first_channel`. Throws kData if the array's axes do not suit the spec.
  SourceArray(std::shared_ptr<Volume> volume, const SourceSpec& source, const CatalogSpec& catalog,
              int64_t first_channel);

  [[nodiscard]] Volume& volume() const { return *volume_; }
  // Its channels and voxels among the source's.
  [[nodiscard]] const Box& extent() const { return extent_; }
  [[nodiscard]] Coords spatial_shape() const;
  [[nodiscard]] GridMap grid() const;
  // The volume's version, and how its axes are seen.
  [[nodiscard]] Digest version() const;
  // On the spatial axes, in the array's own order; empty if the file gives none.
  [[nodiscard]] std::vector<double> own_spacing() const;
  // The length of its chunks on the first spatial axis; 1 if it has none.
  [[nodiscard]] int64_t chunk_depth() const;

  // As Volume's, for whatever part of `box` lies in the extent.
  void read(const Box& box, Reader& reader, PieceSink sink) const;
  void read_ahead(const Box& box) const;

 private:
  [[nodiscard]] Box in_volume(const Box& box) const;

  std::shared_ptr<Volume> volume_;
  Box extent_;
  std::array<int, kMaxRank> volume_axis_{};  // for each of our axes; -1 for a channel axis that it lacks
};

// One subject's arrays under one name of the spec, stacked as channels.
struct Source {
  std::vector<SourceArray> arrays;

  [[nodiscard]] int64_t channels() const { return arrays.back().extent().end(0); }
};

// `first`, then `rest`.
inline Coords prepend(int64_t first, const Coords& rest) {
  Coords all{first};
  for (const int64_t value : rest) all.push_back(value);
  return all;
}

}  // namespace patchfeed
