#pragma once

#include "recipe/outputs/output.h"

namespace patchfeed {

// The three tensors of a field's boxes or landmarks: their coordinates, count and labels, padded with zeros. Immutable.
class AnnotationRows {
 public:
  enum class Kind { kLandmarks, kBoxes };

  // `field` and `spec` are borrowed.
  AnnotationRows(const Field& field, const AnnotationSpec& spec, Kind kind, int64_t most);

  [[nodiscard]] std::vector<RowTensor> tensors() const;
  // Starts a row with none.
  void clear(const OutputRow& row) const;
  // A landmark has only `low`. Throws kData if the row is full.
  void append(const OutputRow& row, const Point& low, const Point& high, int64_t label) const;
  // Throws kData if a row has no room for so many.
  void require_room(const OutputRow& row, int64_t count) const;

 private:
  [[nodiscard]] int64_t width() const { return axes_.rank() * (kind_ == Kind::kBoxes ? 2 : 1); }

  const Field& field_;
  const AnnotationSpec& spec_;
  Kind kind_;
  int64_t most_;
  Coords axes_;  // those of the patch that `squeeze` keeps
};

}  // namespace patchfeed
