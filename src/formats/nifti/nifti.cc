#include <cmath>

#include "base/error.h"
#include "formats/dense_volume.h"
#include "formats/format.h"
#include "formats/gzip.h"
#include "formats/header_fields.h"
#include "formats/nifti_layout.h"
#include "formats/place.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

using nifti::Nifti1;
using nifti::Nifti2;

constexpr int kLabelIntent = 1002;
constexpr int kNeuroNameIntent = 1003;
constexpr int kRgbCode = 128;
constexpr int kRgbaCode = 2304;

template <typename Version>
bool has_magic(std::string_view head, std::string_view magic) {
  return std::ssize(head) >= Version::kSize && head.substr(Version::kMagicAt, 3) == magic;
}

template <typename Version>
bool is_version(std::string_view head) {
  return has_magic<Version>(head, Version::kMagic) || has_magic<Version>(head, Version::kPairMagic);
}

// NIfTI-1's forerunner has the same layout, but no signature and no orientation.
bool is_analyze(std::string_view head) {
  if (std::ssize(head) < Nifti1::kSize || is_version<Nifti1>(head)) return false;
  const HeaderFields header(head, HeaderFields(head, false).get<int32_t>(0) != Nifti1::kSize);
  const int rank = header.get<int16_t>(Nifti1::kDim);
  // An MRC file may be 348 wide, and is then told by its signature.
  return header.get<int32_t>(0) == Nifti1::kSize && rank >= 1 && rank <= 7 && head.substr(208, 4) != "MAP ";
}

bool matches(const Probe& probe) {
  return is_version<Nifti1>(probe.head) || is_version<Nifti2>(probe.head) || is_analyze(probe.head);
}

// The other file of a pair, in either case and packed or not. The one most like `path` is tried first.
std::optional<std::string> partner_of(Storage& storage, const std::string& path, std::string_view own,
                                      const std::array<std::string_view, 2>& other) {
  const std::string lower = lowercase(path);
  const size_t dot = lower.rfind(own);
  if (dot == std::string::npos) return std::nullopt;
  const std::string tail = path.substr(dot + own.size());
  if (!tail.empty() && lowercase(tail) != ".gz") return std::nullopt;
  for (const std::string_view packed : std::array<std::string_view, 4>{tail, "", ".gz", ".GZ"}) {
    for (const std::string_view extension : other) {
      std::string candidate = fmt::format("{}{}{}", path.substr(0, dot), extension, packed);
      if (storage.files.open_if_present(candidate)) return candidate;
    }
  }
  return std::nullopt;
}

DenseData image_of_pair(const Probe& probe, int64_t offset) {
  const std::optional<std::string> path = partner_of(probe.storage, probe.name.file, ".hdr", {".img", ".IMG"});
  if (!path) {
    fail(ErrorCode::kData, "{}: the header of a pair, with no image beside it; keep NAME.hdr and NAME.img together",
         probe.name.file);
  }
  const auto file = probe.storage.files.open(*path);
  // Raw voxels can start like gzip, so here the name counts too.
  const bool packed = lowercase(*path).ends_with(".gz") && looks_gzipped(file->read_text(0, 2));
  return {file, offset, packed ? Packing::kGzip : Packing::kNone};
}

DType dtype_of_code(int code, const std::string& name) {
  for (const auto& [known, dtype] : nifti::kDatatypes) {
    if (known == code) return dtype;
  }
  fail(ErrorCode::kData, "{}: NIfTI datatype {} is not supported; save it as integers, float32 or float64", name, code);
}

template <typename Version>
NiftiForms forms_of(const HeaderFields& header) {
  using Units = std::conditional_t<Version::kSize == Nifti1::kSize, uint8_t, uint32_t>;
  const auto real = [&](int offset, size_t index) -> double {
    return header.get<typename Version::Real>(offset, index);
  };
  NiftiForms forms{header.get<typename Version::Code>(Version::kFormCodes, 0),
                   header.get<typename Version::Code>(Version::kFormCodes, 1),
                   static_cast<int>(header.get<Units>(Version::kUnits) & 0xffU)};
  for (size_t i = 0; i < forms.pixdim.size(); ++i) forms.pixdim[i] = real(Version::kPixdim, i);
  for (size_t i = 0; i < forms.quaternion.size(); ++i) forms.quaternion[i] = real(Version::kQuaternion, i);
  for (size_t i = 0; i < 12; ++i) forms.sform[i / 4][i % 4] = real(Version::kSform, i);
  return forms;
}

Affine qform_of(const NiftiForms& forms) {
  const double b = forms.quaternion[0];
  const double c = forms.quaternion[1];
  const double d = forms.quaternion[2];
  // The root would make a turn of 0.02 degrees from the rounding of a half turn. nifti1_io.c has this limit too.
  const double square = 1 - b * b - c * c - d * d;
  const double a = square < 1e-7 ? 0 : std::sqrt(square);
  Affine affine{{{a * a + b * b - c * c - d * d, 2 * (b * c - a * d), 2 * (b * d + a * c)},
                 {2 * (b * c + a * d), a * a + c * c - b * b - d * d, 2 * (c * d - a * b)},
                 {2 * (b * d - a * c), 2 * (c * d + a * b), a * a + d * d - b * b - c * c}}};
  for (size_t row = 0; row < 3; ++row) {
    for (size_t column = 0; column < 3; ++column) affine[row][column] *= std::abs(forms.pixdim[column + 1]);
    if (forms.pixdim[0] < 0) affine[row][2] *= -1;
    affine[row][3] = forms.quaternion[3 + row];
  }
  return affine;
}

// The sform if the header has one, else the qform, as nibabel chooses.
void read_place(const NiftiForms& forms, ArrayInfo& info) {
  constexpr std::array<double, 8> kUnits{0, 1, 1e-3, 1e-6};
  const auto fitted = [&](const Affine& form) { return info.shape.rank() < 3 ? flattened(form) : form; };
  info.nifti = forms;
  info.frame = Frame::kPatient;
  info.unit = kUnits.at(static_cast<unsigned>(forms.xyzt_units) & 7U);
  if (forms.sform_code > 0) info.affine = fitted(forms.sform);
  if (forms.qform_code > 0) {
    const Affine qform = fitted(qform_of(forms));
    if (!info.affine || (!is_usable(*info.affine) && is_usable(qform))) {
      info.affine = qform;
    } else if (is_usable(qform)) {
      info.other_affine = qform;
    }
  }
  info.is_placeholder = info.affine && looks_like_placeholder(*info.affine);
}

// The fourth axis is time by the standard, but holds channels as often, as in the Decathlon. ITK calls it seconds
// either way, so it takes a step of its own too. The fifth holds a vector's components, and then the fourth is time.
void name_axes(int rank, ArrayInfo& info) {
  name_image_axes(info);
  if (rank == 5 && info.shape[0] > 1 && !info.channel_axis) {
    info.channel_axis = 0;
    info.axes[0] = axis_named("c");
  }
  if (rank < 4 || !info.nifti) return;
  const unsigned unit = static_cast<unsigned>(info.nifti->xyzt_units) >> 3U & 7U;  // seconds, ms and us are 1 to 3
  const double step = info.spacing[rank - 4];
  const bool has_step = unit >= 1 && unit <= 3 && step != 0 && step != 1;
  if (has_step || (rank == 5 && info.shape[0] > 1)) info.axes[rank - 4] = axis_named("t");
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
  if (is_analyze(probe.head)) {
    info.format = "Analyze";
  } else {
    read_place(forms_of<Version>(header), info);
    const int intent = header.get<typename Version::Code>(Version::kIntent);
    info.is_label = intent == kLabelIntent || intent == kNeuroNameIntent;
  }
  const int code = header.get<int16_t>(Version::kDatatype);
  const bool color = code == kRgbCode || code == kRgbaCode;
  if (color) {
    info.channel_axis = info.shape.rank();
    info.shape.push_back(code == kRgbCode ? 3 : 4);
    info.spacing.push_back(0);
  } else {
    info.encoding = {dtype_of_code(code, name), swapped};
  }
  name_axes(static_cast<int>(rank), info);
  const double slope = header.get<Real>(Version::kSlope, 0);
  const double stored_intercept = header.get<Real>(Version::kSlope, 1);
  const double intercept = std::isfinite(stored_intercept) ? stored_intercept : 0;
  if (!color && std::isfinite(slope) && slope != 0 && (slope != 1 || intercept != 0))
    info.encoding.scale = {slope, intercept};

  if (!has_magic<Version>(probe.head, Version::kMagic)) {
    return make_dense_volume(probe.storage, name, info,
                             {{image_of_pair(probe, static_cast<int64_t>(offset))}, {}, probe.file});
  }
  // Some writers leave the offset 0; the data then follows the header and its four extension bytes.
  const int64_t data_offset = std::max<int64_t>(static_cast<int64_t>(offset), Version::kSize + 4);
  return make_dense_volume(probe.storage, name, info, {{{probe.file, data_offset, probe.packing}}});
}

}  // namespace

const Format kNiftiFormat{"NIfTI", matches, [](const Probe& probe) {
                            return is_version<Nifti2>(probe.head) ? open_version<Nifti2>(probe)
                                                                  : open_version<Nifti1>(probe);
                          }};

std::optional<std::string> nifti_header_beside(Storage& storage, const std::string& path) {
  std::optional<std::string> header = partner_of(storage, path, ".img", {".hdr", ".HDR"});
  return header && matches(Probe::of_file(storage, {*header, ""})) ? header : std::nullopt;
}

}  // namespace patchfeed
