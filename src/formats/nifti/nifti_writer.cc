#include <cmath>
#include <cstring>

#include "base/error.h"
#include "formats/nifti_layout.h"
#include "formats/writing/dense_writer.h"

namespace patchfeed {
namespace {

// The rigid part of an affine, as the qform holds it.
struct Qform {
  std::array<double, 3> quaternion{};  // b, c and d
  double handedness = 1;
};

// None if the axes are not at right angles.
std::optional<Qform> qform_of(const Affine& affine) {
  std::array<std::array<double, 3>, 3> r{};
  for (size_t i = 0; i < 9; ++i) r[i / 3][i % 3] = affine[i / 3][i % 3] / step_of(affine, i % 3);
  const double determinant = r[0][0] * (r[1][1] * r[2][2] - r[1][2] * r[2][1]) -
                             r[0][1] * (r[1][0] * r[2][2] - r[1][2] * r[2][0]) +
                             r[0][2] * (r[1][0] * r[2][1] - r[1][1] * r[2][0]);
  if (!(std::abs(determinant) > 1 - 1e-8)) return std::nullopt;
  Qform qform{.handedness = determinant < 0 ? -1.0 : 1.0};
  for (auto& row : r) row[2] *= qform.handedness;
  // Four times the products of (a, b, c, d) with each other. The row of the largest square is the best conditioned.
  const std::array<std::array<double, 4>, 4> products{
      {{1 + r[0][0] + r[1][1] + r[2][2], r[2][1] - r[1][2], r[0][2] - r[2][0], r[1][0] - r[0][1]},
       {r[2][1] - r[1][2], 1 + r[0][0] - r[1][1] - r[2][2], r[0][1] + r[1][0], r[0][2] + r[2][0]},
       {r[0][2] - r[2][0], r[0][1] + r[1][0], 1 - r[0][0] + r[1][1] - r[2][2], r[1][2] + r[2][1]},
       {r[1][0] - r[0][1], r[0][2] + r[2][0], r[1][2] + r[2][1], 1 - r[0][0] - r[1][1] + r[2][2]}}};
  size_t best = 0;
  for (size_t i = 1; i < 4; ++i) best = products[i][i] > products[best][best] ? i : best;
  const double norm = std::copysign(2 * std::sqrt(products[best][best]), products[best][0]);
  for (size_t i = 0; i < 3; ++i) qform.quaternion[i] = products[best][i + 1] / norm;
  return qform;
}

int16_t datatype_of(const WriterSpec& spec) {
  for (const auto& [code, dtype] : nifti::kDatatypes) {
    if (dtype == spec.dtype) return static_cast<int16_t>(code);
  }
  fail(ErrorCode::kUsage, "{}: NIfTI has no {}; choose another dtype", spec.name, name_of(spec.dtype));
}

// For a source of another format. NIfTI has only metres, millimetres and micrometres.
NiftiForms forms_of(const Geometry& given) {
  const int units = given.unit == 0 ? 0 : given.unit > 0.1 ? 1 : given.unit > 1e-4 ? 2 : 3;
  const Geometry geometry = given.in_unit(unit_named(units == 1 ? "m" : units == 2 ? "mm" : "um"));
  const Affine affine = geometry.affine_or_spacing();
  NiftiForms forms{.xyzt_units = units};
  forms.pixdim.fill(1);
  for (size_t i = 0; i < 3; ++i) forms.pixdim[i + 1] = step_of(affine, i);
  const std::vector<int> time = geometry.axes_of(AxisKind::kTime);
  if (!time.empty() && geometry.spacing[time.back()] > 0) forms.pixdim[4] = geometry.spacing[time.back()];
  if (!geometry.affine) return forms;
  forms.sform_code = 1;
  forms.sform = affine;
  if (const std::optional<Qform> qform = qform_of(affine)) {
    forms.qform_code = 1;
    forms.pixdim[0] = qform->handedness;
    for (size_t i = 0; i < 3; ++i) {
      forms.quaternion[i] = qform->quaternion[i];
      forms.quaternion[i + 3] = affine[i][3];
    }
  }
  return forms;
}

struct Header {
  explicit Header(const WriterSpec& spec)
      : order(axes_by_kind(spec.geometry, {AxisKind::kUnknown, AxisKind::kChannel, AxisKind::kTime, AxisKind::kSpace})),
        forms(spec.geometry.nifti ? *spec.geometry.nifti : forms_of(spec.geometry)),
        datatype(datatype_of(spec)),
        bits(static_cast<int16_t>(8 * size_of(spec.dtype))) {
    const Geometry& geometry = spec.geometry;
    const int last = spec.shape.rank() - 1;
    const bool is_color = geometry.axes[last].kind == AxisKind::kChannel && spec.dtype == DType::kUInt8 && last > 0 &&
                          (spec.shape[last] == 3 || spec.shape[last] == 4);
    if (is_color) std::erase(order, last);
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
      // The first three are always in space.
      if (geometry.axes[*axis].kind != AxisKind::kSpace && lengths.size() < 3) lengths.resize(3, 1);
      lengths.push_back(spec.shape[*axis]);
    }
    is_vector = lengths.size() == 5 && geometry.axes[order[0]].kind == AxisKind::kChannel;
    if (!is_color) return;
    order.push_back(last);
    datatype = spec.shape[last] == 3 ? kRgbCode : kRgbaCode;
    bits = static_cast<int16_t>(8 * spec.shape[last]);
  }

  template <typename Version>
  [[nodiscard]] std::string bytes() const {
    using Real = typename Version::Real;
    using Code = typename Version::Code;
    std::string header(Version::kSize + 4, '\0');
    const auto put = [&]<typename T>(int offset, size_t index, T value) {
      std::memcpy(&header.at(offset + index * sizeof value), &value, sizeof value);
    };
    put(0, 0, int32_t{Version::kSize});
    constexpr bool kSecond = std::is_same_v<Version, nifti::Nifti2>;
    const std::string_view magic = kSecond ? std::string_view("n+2\0\r\n\x1a\n", 8) : "n+1";
    magic.copy(&header[Version::kMagicAt], magic.size());
    put(Version::kDatatype, 0, datatype);
    put(Version::kDatatype, 1, bits);
    put(Version::kVoxOffset, 0, static_cast<typename Version::Offset>(header.size()));
    put(Version::kSlope, 0, Real{1});
    put(Version::kIntent, 0, static_cast<Code>(is_vector ? kVectorIntent : 0));
    for (size_t i = 0; i < 8; ++i) {
      const int64_t length = i == 0 ? std::ssize(lengths) : i <= lengths.size() ? lengths[i - 1] : 1;
      put(Version::kDim, i, static_cast<typename Version::Dim>(length));
      // ITK cannot open a file in which an axis has no step, as one of channels that is new here might not.
      const bool lacks_step = i > 3 && i <= lengths.size() && forms.pixdim[i] == 0;
      put(Version::kPixdim, i, static_cast<Real>(lacks_step ? 1 : forms.pixdim[i]));
    }
    header[Version::kUnits] = static_cast<char>(forms.xyzt_units);
    put(Version::kFormCodes, 0, static_cast<Code>(forms.qform_code));
    put(Version::kFormCodes, 1, static_cast<Code>(forms.sform_code));
    for (size_t i = 0; i < 6; ++i) put(Version::kQuaternion, i, static_cast<Real>(forms.quaternion[i]));
    for (size_t i = 0; i < 12; ++i) put(Version::kSform, i, static_cast<Real>(forms.sform[i / 4][i % 4]));
    return header;
  }

  static constexpr int16_t kRgbCode = 128, kRgbaCode = 2304, kVectorIntent = 1007;

  std::vector<int> order;
  NiftiForms forms;
  int16_t datatype;
  int16_t bits;
  std::vector<int64_t> lengths;  // fastest first
  bool is_vector = false;
};

void check_nifti_output(const WriterSpec& spec) {
  if (Header(spec).lengths.size() > 7)
    fail(ErrorCode::kUsage, "{}: NIfTI has at most 7 axes; write another format", spec.name);
}

template <DenseLayout::Packing kPacking>
std::unique_ptr<ArrayWriter> open_nifti_writer(const WriterSpec& spec) {
  const Header header(spec);
  const bool fits = *std::ranges::max_element(header.lengths) <= INT16_MAX;
  const std::string bytes = fits ? header.bytes<nifti::Nifti1>() : header.bytes<nifti::Nifti2>();
  return open_dense_writer(spec, {header.order, kPacking, [bytes](int64_t) { return std::string(bytes); }});
}

template <DenseLayout::Packing kPacking>
constexpr OutputFormat nifti_output(std::string_view extension, std::string_view codec) {
  return {.extensions = extension,
          .codecs = codec,
          .open = open_nifti_writer<kPacking>,
          .check = check_nifti_output,
          .widen = widen_to_c_type,
          .holds_place = [](const Geometry& geometry) { return geometry.crs.empty(); }};
}

}  // namespace

const OutputFormat kNiftiOutput = nifti_output<DenseLayout::Packing::kNone>(".nii", "none");
const OutputFormat kPackedNiftiOutput = nifti_output<DenseLayout::Packing::kGzipWithHeader>(".nii.gz", "gzip");

}  // namespace patchfeed
