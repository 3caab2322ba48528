#pragma once

#include <optional>

#include "kernels/reducer.h"
#include "recipe/framing.h"
#include "recipe/workspace.h"

namespace patchfeed {

// How one array gives its part of a field: from which level of its pyramid, and through which kernels. Its arguments
// are borrowed. Immutable.
class Resampling {
 public:
  Resampling(const Framing& framing, const Field& field, const SourceArray& array, Interpolation interpolation,
             Pad pad);

  // The array itself, or one of its levels.
  [[nodiscard]] const SourceArray& level() const { return *level_; }

  // One channel of level(), and what becomes of its values.
  struct Input {
    int64_t channel;
    DType dtype;       // float32 unless it is picked or voted
    ValueRules rules;  // `missing` also fills what is outside
    bool must_be_exact = false;
  };
  // `out` is the whole field, with a dense last axis.
  void write(const Input& input, const MutableView& out, const Workspace& workspace, Reader& reader) const;
  // Of all its channels.
  void list_reads(ReadVisitor visit) const;

 private:
  void choose_level(const Framing& framing);
  void choose_kernels(const Point& shrinkage);
  [[nodiscard]] Resampler resampler() const;
  void place(const Input& input, const ValueMap& map, const Placement& placement, const Cover& cover,
             Reader& reader) const;
  void resample(const Resampler& resampler, const Input& input, const MutableView& out,
                const Resampler::Workspace& room, Resampler::Load load) const;

  const Field& field_;
  const SourceArray* level_;
  Interpolation interpolation_;
  Footprint footprint_;
  int64_t capacity_;
  std::optional<Reducer> reducer_;
  double cell_voxels_ = 1;
};

}  // namespace patchfeed
