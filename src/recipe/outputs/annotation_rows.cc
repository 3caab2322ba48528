#include "recipe/outputs/annotation_rows.h"

#include <algorithm>

#include "base/error.h"

namespace patchfeed {
namespace {

int64_t& count_of(const OutputRow& row) { return *reinterpret_cast<int64_t*>(row.tensors[1]); }

}  // namespace

AnnotationRows::AnnotationRows(const Field& field, const AnnotationSpec& spec, Kind kind, int64_t most)
    : field_(field), spec_(spec), kind_(kind), most_(most) {
  const bool squeezes = field.spec.squeeze && !field.is_whole() && field.voxels > 1;
  for (int axis = 0; axis + 1 < field.shape.rank(); ++axis) {
    if (!squeezes || field.shape[axis + 1] > 1) axes_.push_back(axis);
  }
}

std::vector<RowTensor> AnnotationRows::tensors() const {
  const std::string name = field_.spec.name + (kind_ == Kind::kBoxes ? "_boxes" : "_landmarks");
  return {{name, DType::kFloat32, {most_, width()}},
          {name + "_count", DType::kInt64, Coords()},
          {name + "_label", DType::kInt64, {most_}}};
}

void AnnotationRows::clear(const OutputRow& row) const {
  std::fill_n(reinterpret_cast<float*>(row.tensors[0]), most_ * width(), 0.0F);
  count_of(row) = 0;
  std::fill_n(reinterpret_cast<int64_t*>(row.tensors[2]), most_, 0);
}

void AnnotationRows::append(const OutputRow& row, const Point& low, const Point& high, int64_t label) const {
  int64_t& count = count_of(row);
  require_room(row, count + 1);
  float* next = reinterpret_cast<float*>(row.tensors[0]) + count * width();
  for (const int64_t axis : axes_) *next++ = static_cast<float>(low[axis]);
  for (int i = 0; kind_ == Kind::kBoxes && i < axes_.rank(); ++i) *next++ = static_cast<float>(high[axes_[i]]);
  reinterpret_cast<int64_t*>(row.tensors[2])[count++] = label;
}

void AnnotationRows::require_room(const OutputRow& row, int64_t count) const {
  if (count <= most_) return;
  fail(ErrorCode::kData, "{}.max: is {}, but a patch of subject {} has at least {}; raise it, which saved state allows",
       spec_.key, most_, row.sample.opened->id, count);
}

}  // namespace patchfeed
