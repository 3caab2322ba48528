#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/dtype.h"
#include "base/error.h"
#include "formats/attributes.h"
#include "formats/writing/dense_writer.h"
#include "formats/writing/geometry_from.h"

namespace patchfeed {
namespace {

std::string type_of(DType dtype) {
  const int64_t size = size_of(dtype);
  if (kind_of(dtype) == 'f') return size == 4 ? "MET_FLOAT" : "MET_DOUBLE";
  const char* stem = size == 1 ? "CHAR" : size == 2 ? "SHORT" : size == 4 ? "INT" : "LONG_LONG";
  return fmt::format("MET_{}{}", kind_of(dtype) == 'u' ? "U" : "", stem);
}

// `axes` are those that are no channel, fastest first, so those in space lead.
std::string place_fields(const Geometry& given, const std::vector<int>& axes) {
  if (!given.is_placed()) return "";
  // The format names no unit, and its readers take millimetres.
  const Geometry geometry = given.frame == Frame::kPlain ? given.in_unit(unit_named("mm")) : given;
  const Affine affine = affine_as_in_itk(geometry);
  const size_t rank = axes.size();
  const size_t space = geometry.axes_of(AxisKind::kSpace).size();
  std::vector<double> matrix(rank * rank);
  std::vector<double> origin(rank);
  std::vector<double> spacing(rank);
  for (size_t i = 0; i < rank; ++i) {
    const double step = i < space ? step_of(affine, i) : geometry.spacing[axes[i]];
    spacing[i] = step > 0 ? step : 1;
    matrix[i * rank + i] = 1;
    if (i >= space) continue;
    origin[i] = affine[i][3];
    for (size_t row = 0; row < space; ++row) matrix[i * rank + row] = affine[row][i] / spacing[i];
  }
  const std::string text = fmt::format("TransformMatrix = {}\nOffset = {}\nElementSpacing = {}\n",
                                       fmt::join(matrix, " "), fmt::join(origin, " "), fmt::join(spacing, " "));
  // Readers take coordinates for LPS.
  return geometry.frame == Frame::kPatient ? text
                                           : text + fmt::format("patchfeed_frame = {}\n", frame_name(geometry.frame));
}

// A voxel's channels lie together.
std::vector<int> order_of(const Geometry& geometry) {
  return axes_by_kind(geometry, {AxisKind::kUnknown, AxisKind::kTime, AxisKind::kSpace, AxisKind::kChannel});
}

std::string header_of(const WriterSpec& spec, int64_t data_bytes) {
  std::vector<int> axes;
  std::vector<int64_t> sizes;
  int64_t channels = 1;
  const std::vector<int> order = order_of(spec.geometry);
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (spec.geometry.axes[*axis].kind == AxisKind::kChannel) {
      channels *= spec.shape[*axis];
    } else {
      axes.push_back(*axis);
      sizes.push_back(spec.shape[*axis]);
    }
  }
  const std::string packing =
      spec.codec == "none" ? "False" : fmt::format("True\nCompressedDataSize = {:019}", data_bytes);
  return fmt::format(
      "ObjectType = Image\nNDims = {}\nBinaryData = True\nBinaryDataByteOrderMSB = False\nCompressedData = {}\n"
      "{}DimSize = {}\nElementNumberOfChannels = {}\nElementType = {}\nElementDataFile = LOCAL\n",
      axes.size(), packing, place_fields(spec.geometry, axes), fmt::join(sizes, " "), channels, type_of(spec.dtype));
}

void check_metaimage_output(const WriterSpec& spec) {
  if (spec.geometry.spacing_without_channels().empty())
    fail(ErrorCode::kUsage, "{}: MetaImage needs an axis that is no channel; write another format", spec.name);
}

std::unique_ptr<ArrayWriter> open_metaimage_writer(const WriterSpec& spec) {
  const auto packing = spec.codec == "none" ? DenseLayout::Packing::kNone : DenseLayout::Packing::kZlib;
  return open_dense_writer(
      spec, {order_of(spec.geometry), packing, [spec](int64_t data_bytes) { return header_of(spec, data_bytes); }});
}

}  // namespace

const OutputFormat kMetaImageOutput{.extensions = ".mha",
                                    .codecs = "gzip none",
                                    .open = open_metaimage_writer,
                                    .check = check_metaimage_output,
                                    .widen = widen_to_c_type,
                                    .holds_place = [](const Geometry& geometry) { return geometry.crs.empty(); }};

}  // namespace patchfeed
