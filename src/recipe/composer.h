#pragma once

#include "recipe/resampling.h"

namespace patchfeed {

// Where one row of a field goes. Both views are [channel, *size] from 0, with a dense last axis.
struct FieldTarget {
  MutableView values;
  MutableView inside;  // with no data unless the field asks for it
};

// Makes one field of one sample, where that takes more than Gather's copy. Its arguments are borrowed.
class Composer {
 public:
  Composer(const Catalog& catalog, const JobSpec& spec, const Field& field, const Sample& sample,
           const Augmentation& augmentation);

  void write(const FieldTarget& target, const Workspace& workspace, Reader& reader) const;
  void list_reads(ReadVisitor visit) const;

 private:
  [[nodiscard]] const Source& source() const { return subject_.sources[field_.spec.source]; }
  [[nodiscard]] Resampling resampling(const SourceArray& array) const;
  // Of the mask for statistics over the patch, if there is one.
  [[nodiscard]] std::optional<Resampling> mask_resampling() const;
  // Of the field's own mask, likewise.
  [[nodiscard]] std::optional<Resampling> blanking() const;
  // Where that mask lies in the workspace.
  [[nodiscard]] std::byte* blanking_flags(const Workspace& workspace) const;
  void perturb(const MutableView& labels, const Workspace& workspace) const;
  void pick(int64_t channel, const FieldTarget& target, const Workspace& workspace, Reader& reader) const;
  void find_inside(int64_t channel, const MutableView& out, const Workspace& workspace, Reader& reader) const;
  // The channel's floats, in the target if they can lie there, and else in that slot of the workspace.
  [[nodiscard]] MutableView read_floats(int64_t channel, int64_t slot, const FieldTarget& target,
                                        const Workspace& workspace, Reader& reader) const;
  void compute(int64_t channel, const MutableView& work, const FieldTarget& target, const Workspace& workspace,
               Reader& reader) const;
  void fill_first(const MutableView& work, const MutableView& inside) const;
  void finish(const MutableView& work, const FieldTarget& target) const;

  const Field& field_;
  const Subject& subject_;
  int64_t subject_number_;
  const Augmentation& augmentation_;
  Framing framing_;
};

}  // namespace patchfeed
