#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "base/dtype.h"
#include "formats/attributes.h"
#include "formats/writing/dense_writer.h"
#include "formats/writing/geometry_from.h"

namespace patchfeed {
namespace {

std::string type_of(DType dtype) {
  return kind_of(dtype) != 'f' ? std::string(name_of(dtype)) : dtype == DType::kFloat32 ? "float" : "double";
}

std::string space_fields(const Geometry& geometry) {
  const size_t rank = geometry.axes_of(AxisKind::kSpace).size();
  if (rank == 0 || !geometry.is_placed()) return "";
  const Affine affine = affine_as_in_itk(geometry);
  const bool is_patient = geometry.frame == Frame::kPatient;
  const auto vector = [&](size_t column) {
    const std::array values{affine[0][column], affine[1][column], affine[2][column]};
    return fmt::format("({})", fmt::join(std::span(values).first(rank), ","));
  };
  std::string text =
      is_patient && rank == 3 ? "space: left-posterior-superior\n" : fmt::format("space dimension: {}\n", rank);
  text += "space directions:";
  size_t column = 0;
  for (auto axis = geometry.axes.rbegin(); axis != geometry.axes.rend(); ++axis) {
    text += " " + (axis->kind == AxisKind::kSpace ? vector(column++) : "none");
  }
  text += fmt::format("\nspace origin: {}\n", vector(3));
  if (geometry.unit != 0) {
    const std::vector units(rank, fmt::format("\"{}\"", is_patient ? "mm" : unit_name(geometry.unit)));
    text += fmt::format("space units: {}\n", fmt::join(units, " "));
  }
  // Readers take coordinates for LPS.
  return is_patient ? text : text + fmt::format("patchfeed_frame:={}\n", frame_name(geometry.frame));
}

std::string header_of(const WriterSpec& spec) {
  std::string sizes;
  std::string kinds;
  std::string labels;
  for (int axis = spec.shape.rank() - 1; axis >= 0; --axis) {
    const AxisKind kind = spec.geometry.axes[axis].kind;
    sizes += fmt::format(" {}", spec.shape[axis]);
    // ITK wants a direction for every axis of kind time.
    kinds += kind == AxisKind::kSpace ? " domain" : " list";
    labels += kind == AxisKind::kTime ? R"( "t")" : R"( "")";
  }
  const bool has_time = !spec.geometry.axes_of(AxisKind::kTime).empty();
  return fmt::format("NRRD0004\ntype: {}\ndimension: {}\nsizes:{}\nkinds:{}\n{}endian: little\nencoding: {}\n{}\n",
                     type_of(spec.dtype), spec.shape.rank(), sizes, kinds, has_time ? "labels:" + labels + "\n" : "",
                     spec.codec == "none" ? "raw" : "gzip", space_fields(spec.geometry));
}

std::unique_ptr<ArrayWriter> open_nrrd_writer(const WriterSpec& spec) {
  std::vector<int> order(spec.shape.rank());
  std::iota(order.begin(), order.end(), 0);
  const auto packing = spec.codec == "none" ? DenseLayout::Packing::kNone : DenseLayout::Packing::kGzip;
  return open_dense_writer(spec, {order, packing, [spec](int64_t) { return header_of(spec); }});
}

}  // namespace

const OutputFormat kNrrdOutput{.extensions = ".nrrd",
                               .codecs = "gzip none",
                               .open = open_nrrd_writer,
                               .widen = widen_to_c_type,
                               .holds_place = [](const Geometry& geometry) { return geometry.crs.empty(); }};

}  // namespace patchfeed
