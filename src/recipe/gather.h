#pragma once

#include <span>
#include <vector>

#include "recipe/field.h"
#include "sampling/sampler.h"

namespace patchfeed {

// One of `count` slices of a row, so that several threads can share a large one.
struct RowPart {
  int64_t number = 0;
  int64_t count = 1;
};

// Copies samples' kCopy fields out of their volumes. Where one field's voxels include another's, as in the same patch
// at several sizes, they are read once. One thread only.
class Gather {
 public:
  explicit Gather(const std::vector<Field>& fields);

  // `rows` has, for each field, the address of the sample's row.
  void copy(const Sample& sample, std::span<std::byte* const> rows, RowPart part, Reader& reader);
  void list_reads(const Sample& sample, ReadVisitor visit);

 private:
  struct Output {
    // Made in place, since copying one shows in the rate of small patches.
    Output(const Field& of, const MutableView& row, const Box& volume, size_t number)
        : field(&of), placement(row, volume, of.spec.pad), leader(number) {}

    const Field* field;
    Placement placement;
    size_t leader;  // the output whose read serves this one
  };
  void plan(const Sample& sample, std::span<std::byte* const> rows, RowPart part);

  const std::vector<Field>& fields_;
  std::vector<size_t> largest_first_;
  std::vector<Output> outputs_;
  std::vector<std::pair<const Output*, ValueMap>> served_;
};

}  // namespace patchfeed
