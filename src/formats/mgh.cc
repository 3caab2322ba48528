#include <cmath>

#include "base/error.h"
#include "formats/dense_volume.h"
#include "formats/format.h"
#include "formats/header_fields.h"
#include "formats/place.h"

// FreeSurfer's MGH, and MGZ, which is the same gzipped. All of it is big-endian.
namespace patchfeed {
namespace {

constexpr int64_t kHeaderBytes = 284;
constexpr size_t kDimensions = 4;
constexpr size_t kType = 20;
constexpr size_t kHasPlace = 28;
constexpr size_t kSpacing = 30;
constexpr size_t kDirections = 42;
constexpr size_t kCenter = 78;

HeaderFields fields_of(const Probe& probe) { return {probe.head, std::endian::native == std::endian::little}; }

std::optional<DType> dtype_of(const HeaderFields& header) {
  static const std::map<int32_t, DType> types{
      {0, DType::kUInt8}, {1, DType::kInt32}, {3, DType::kFloat32}, {4, DType::kInt16}, {10, DType::kUInt16}};
  const auto found = types.find(header.get<int32_t>(kType));
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

// The version is 1, and the byte before it tells what the values are.
bool matches(const Probe& probe) {
  if (std::ssize(probe.head) < kHeaderBytes) return false;
  const HeaderFields header = fields_of(probe);
  for (size_t axis = 0; axis < 4; ++axis) {
    if (header.get<int32_t>(kDimensions, axis) < 1) return false;
  }
  return (header.get<uint32_t>(0) & 0xffff00ffU) == 1 && dtype_of(header);
}

// The header places the voxel at half the shape.
void read_place(const HeaderFields& header, ArrayInfo& info) {
  Affine affine{};
  info.spacing.assign(info.shape.rank(), 0);
  for (size_t axis = 0; axis < 3; ++axis) {
    const double step = header.get<float>(kSpacing, axis);
    info.spacing[info.spacing.size() - 1 - axis] = std::isfinite(step) ? std::abs(step) : 0;
    affine[axis][3] += header.get<float>(kCenter, axis);
    for (size_t row = 0; row < 3; ++row) {
      affine[row][axis] = step * header.get<float>(kDirections, 3 * axis + row);
      affine[row][3] -= affine[row][axis] * header.get<int32_t>(kDimensions, axis) / 2;
    }
  }
  if (!is_usable(affine)) return;
  info.affine = affine;
  info.is_placeholder = looks_like_placeholder(affine);
}

std::unique_ptr<Volume> open(const Probe& probe) {
  constexpr uint8_t kLabelIntent = 1;
  const HeaderFields header = fields_of(probe);
  ArrayInfo info{.format = "MGH", .encoding = {*dtype_of(header), std::endian::native == std::endian::little}};
  for (size_t axis = header.get<int32_t>(kDimensions, 3) > 1 ? 4 : 3; axis-- > 0;) {
    info.shape.push_back(header.get<int32_t>(kDimensions, axis));
  }
  info.unit = unit_named("mm");
  info.frame = Frame::kPatient;
  info.is_label = header.get<uint8_t>(2) == kLabelIntent;
  name_image_axes(info);
  if (header.get<int16_t>(kHasPlace) > 0) read_place(header, info);
  return make_dense_volume(probe.storage, probe.name.file, info, {{{probe.file, kHeaderBytes, probe.packing}}});
}

}  // namespace

const Format kMghFormat{"MGH", matches, open};

}  // namespace patchfeed
