#pragma once

#include "recipe/augment.h"
#include "recipe/workspace.h"
#include "sampling/sampler.h"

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
  // One channel of an array, and what becomes of its values.
  struct Input {
    const SourceArray& array;
    int64_t channel;
    DType dtype;
    ValueRules rules;  // `missing` also fills what is outside
    bool must_be_exact = false;
    bool interpolated = false;
  };
  void sample(const Input& input, const MutableView& out, const Workspace& workspace, Reader& reader,
              bool never_pads = false) const;
  void find_inside(int64_t channel, const MutableView& out, const Workspace& workspace, Reader& reader) const;
  void compute(int64_t channel, const FieldTarget& target, const Workspace& workspace, Reader& reader) const;
  void finish(const MutableView& work, const FieldTarget& target) const;

  const Field& field_;
  const Subject& subject_;
  int64_t subject_number_;
  const Augmentation& augmentation_;
  Footprint footprint_;
};

}  // namespace patchfeed
