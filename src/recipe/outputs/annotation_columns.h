#pragma once

#include "catalog/csv.h"
#include "recipe/outputs/output_spec.h"

namespace patchfeed {

// The roles of the columns in a table of boxes or landmarks.
struct AnnotationColumns {
  enum class Form { kPoint, kCorners, kCornerAndSize, kMiddleAndSize };

  Form form = Form::kPoint;
  // A column for each axis, both in one order. A point has no `second`.
  std::vector<size_t> first;
  std::vector<size_t> second;
  std::string letters;     // for each of them the axis that its heading names, or ' '
  bool is_radius = false;  // `second` has half the size
  std::optional<size_t> label;
};

// Goes by the spec, or else by the headings. Throws kData where they leave a doubt.
AnnotationColumns find_annotation_columns(const CsvReader& table, const AnnotationSpec& spec, bool are_boxes,
                                          size_t rank);

}  // namespace patchfeed
