#pragma once

#include "catalog/target_reader.h"

namespace patchfeed {

// Finds a voxel of a subject's nth instance, with a few small reads of a table and one of a tile of the labels.
// Thread-safe.
class InstanceIndex {
 public:
  // Builds what is not cached, in one pass. `spec` is of kInstances.
  InstanceIndex(Storage& storage, const Catalog& catalog, TargetSpec spec, int threads, Reporter& reporter);

  [[nodiscard]] int64_t count(int64_t subject) const { return entries_.tail<int64_t>(subject); }
  // Instances rank by label. `choose` gets the instance's voxels, and gives the number of one, in the order of
  // docs/order.md.
  [[nodiscard]] Coords find(int64_t number, const Subject& subject, int64_t instance,
                            FunctionRef<int64_t(int64_t)> choose, Reader& reader) const;

  [[nodiscard]] Digest digest(int64_t subject) const { return entries_.tail<Digest>(subject, sizeof(int64_t)); }
  [[nodiscard]] int64_t file_bytes() const { return entries_.table().size(); }

 private:
  TargetReader targets_;
  SubjectTable entries_;
};

}  // namespace patchfeed
