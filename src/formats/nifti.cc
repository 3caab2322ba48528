#include <cmath>

#include "core/error.h"
#include "formats/dense_volume.h"
#include "formats/format.h"
#include "formats/header_fields.h"

namespace patchfeed {
namespace {

// Field offsets and types, from nifti1.h and nifti2.h.
struct Nifti1 {
  using Dim = int16_t;
  using Real = float;
  using Offset = float;
  using Code = int16_t;
  static constexpr std::string_view kName = "NIfTI-1";
  static constexpr std::string_view kMagic = "n+1";
  static constexpr int kSize = 348, kMagicAt = 344, kDim = 40, kDatatype = 70, kPixdim = 76, kVoxOffset = 108,
                       kSlope = 112, kFormCodes = 252, kQuaternion = 256, kSform = 280;
};

struct Nifti2 {
  using Dim = int64_t;
  using Real = double;
  using Offset = int64_t;
  using Code = int32_t;
  static constexpr std::string_view kName = "NIfTI-2";
  static constexpr std::string_view kMagic = "n+2";
  static constexpr int kSize = 540, kMagicAt = 4, kDim = 16, kDatatype = 12, kPixdim = 104, kVoxOffset = 168,
                       kSlope = 176, kFormCodes = 344, kQuaternion = 352, kSform = 400;
};

template <typename Version>
bool is_version(std::string_view head) {
  return std::ssize(head) >= Version::kSize && head.substr(Version::kMagicAt, 3) == Version::kMagic;
}

DType dtype_of_code(int code, const std::string& name) {
  constexpr std::array<std::pair<int, DType>, 10> kCodes{{{2, DType::kUInt8},
                                                          {4, DType::kInt16},
                                                          {8, DType::kInt32},
                                                          {16, DType::kFloat32},
                                                          {64, DType::kFloat64},
                                                          {256, DType::kInt8},
                                                          {512, DType::kUInt16},
                                                          {768, DType::kUInt32},
                                                          {1024, DType::kInt64},
                                                          {1280, DType::kUInt64}}};
  for (const auto& [known, dtype] : kCodes) {
    if (known == code) return dtype;
  }
  fail(ErrorCode::kData, "{}: NIfTI datatype {} is not supported; save it as integers, float32 or float64", name, code);
}

// The sform if the header has one, else the qform, as nibabel chooses.
template <typename Version>
std::optional<Affine> affine_of(const HeaderFields& header) {
  const auto real = [&](int offset, size_t index) -> double {
    return header.get<typename Version::Real>(offset, index);
  };
  Affine affine{};
  if (header.get<typename Version::Code>(Version::kFormCodes, 1) > 0) {
    for (size_t i = 0; i < 12; ++i) affine[i / 4][i % 4] = real(Version::kSform, i);
    return affine;
  }
  if (header.get<typename Version::Code>(Version::kFormCodes, 0) <= 0) return std::nullopt;
  const double b = real(Version::kQuaternion, 0);
  const double c = real(Version::kQuaternion, 1);
  const double d = real(Version::kQuaternion, 2);
  const double a = std::sqrt(std::max(0.0, 1 - b * b - c * c - d * d));
  affine = {{{a * a + b * b - c * c - d * d, 2 * (b * c - a * d), 2 * (b * d + a * c)},
             {2 * (b * c + a * d), a * a + c * c - b * b - d * d, 2 * (c * d - a * b)},
             {2 * (b * d - a * c), 2 * (c * d + a * b), a * a + d * d - b * b - c * c}}};
  for (size_t row = 0; row < 3; ++row) {
    for (size_t column = 0; column < 3; ++column) affine[row][column] *= std::abs(real(Version::kPixdim, column + 1));
    if (real(Version::kPixdim, 0) < 0) affine[row][2] *= -1;
    affine[row][3] = real(Version::kQuaternion, 3 + row);
  }
  return affine;
}

template <typename Version>
std::unique_ptr<Volume> open_version(const Probe& probe) {
  using Real = typename Version::Real;
  const std::string& name = probe.name.file;
  const bool swapped = HeaderFields(probe.head, false).get<int32_t>(0) != Version::kSize;
  const HeaderFields header(probe.head, swapped);
  const int64_t rank = header.get<typename Version::Dim>(Version::kDim);
  const auto offset = static_cast<double>(header.get<typename Version::Offset>(Version::kVoxOffset));
  if (header.get<int32_t>(0) != Version::kSize || rank < 1 || rank > 7 ||
      !(offset >= 0 && offset <= static_cast<double>(kMaxCount))) {
    fail(ErrorCode::kData, "{}: the NIfTI header is damaged; copy or write the file again", name);
  }

  ArrayInfo info{.format = std::string(Version::kName)};
  for (int64_t axis = rank; axis >= 1; --axis) {
    info.shape.push_back(header.get<typename Version::Dim>(Version::kDim, axis));
    const double spacing = std::abs(header.get<Real>(Version::kPixdim, axis));
    info.spacing.push_back(std::isfinite(spacing) ? spacing : 0);
  }
  info.affine = affine_of<Version>(header);
  info.encoding = {dtype_of_code(header.get<int16_t>(Version::kDatatype), name), swapped};
  const double slope = header.get<Real>(Version::kSlope, 0);
  const double stored_intercept = header.get<Real>(Version::kSlope, 1);
  const double intercept = std::isfinite(stored_intercept) ? stored_intercept : 0;
  if (std::isfinite(slope) && slope != 0 && (slope != 1 || intercept != 0)) info.encoding.scale = {slope, intercept};

  // Some writers leave the offset 0; the data then follows the header and its four extension bytes.
  const int64_t data_offset = std::max<int64_t>(static_cast<int64_t>(offset), Version::kSize + 4);
  return make_dense_volume(probe.storage, name, info, {{{probe.file, data_offset, probe.packing()}}});
}

}  // namespace

const Format kNiftiFormat{
    "NIfTI", [](const Probe& probe) { return is_version<Nifti1>(probe.head) || is_version<Nifti2>(probe.head); },
    [](const Probe& probe) {
      return is_version<Nifti2>(probe.head) ? open_version<Nifti2>(probe) : open_version<Nifti1>(probe);
    },
    nullptr};

}  // namespace patchfeed
