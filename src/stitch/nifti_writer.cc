#include <unistd.h>
#include <zlib.h>

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "formats/nifti_layout.h"
#include "formats/text_fields.h"
#include "stitch/array_writer.h"
#include "stitch/raw_file.h"
#include "stitch/staging.h"

namespace patchfeed {
namespace {

// The rigid part of an affine, as the qform holds it.
struct Qform {
  std::array<double, 3> quaternion{};  // b, c and d
  double handedness = 1;
};

// None if the axes are not at right angles.
std::optional<Qform> qform_of(const std::vector<double>& affine, const std::array<double, 3>& lengths) {
  std::array<std::array<double, 3>, 3> r{};
  for (size_t i = 0; i < 9; ++i) r[i / 3][i % 3] = affine[i / 3 * 4 + i % 3] / lengths[i % 3];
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

int16_t datatype_of(const OutputSpec& spec) {
  for (const auto& [code, dtype] : nifti::kDatatypes) {
    if (dtype == spec.dtype) return static_cast<int16_t>(code);
  }
  fail(ErrorCode::kUsage, "{}: NIfTI has no {}; choose another dtype", spec.name, name_of(spec.dtype));
}

template <typename Version>
std::string header_for(const OutputSpec& spec) {
  using Real = typename Version::Real;
  std::string header(Version::kSize + 4, '\0');
  const auto put = [&]<typename T>(int offset, size_t index, T value) {
    std::memcpy(&header.at(offset + index * sizeof value), &value, sizeof value);
  };
  put(0, 0, int32_t{Version::kSize});
  constexpr bool kSecond = std::is_same_v<Version, nifti::Nifti2>;
  const std::string_view magic = kSecond ? std::string_view("n+2\0\r\n\x1a\n", 8) : "n+1";
  magic.copy(&header[Version::kMagicAt], magic.size());
  put(Version::kDatatype, 0, datatype_of(spec));
  put(Version::kDatatype, 1, static_cast<int16_t>(8 * size_of(spec.dtype)));
  put(Version::kVoxOffset, 0, static_cast<typename Version::Offset>(header.size()));
  put(Version::kSlope, 0, Real{1});

  // Fastest axis first; channels come after at least three spatial axes.
  const int spatial = spec.spatial_rank();
  const int rank = spec.has_channels ? std::max(spatial, 3) + 1 : spatial;
  const Geometry& geometry = spec.geometry;
  for (int i = 0; i < 8; ++i) {
    const bool is_spatial = i >= 1 && i <= spatial;
    const int64_t length = is_spatial ? spec.shape[spec.shape.rank() - i] : i == rank ? spec.shape[0] : 1;
    const double step = is_spatial && !geometry.spacing.empty() ? geometry.spacing[spatial - i] : 0;
    put(Version::kDim, i, static_cast<typename Version::Dim>(i == 0 ? rank : length));
    put(Version::kPixdim, i, static_cast<Real>(step > 0 ? step : 1));
  }
  header[Version::kUnits] = static_cast<char>(geometry.units);
  if (geometry.affine.empty()) return header;

  const std::vector<double>& affine = geometry.affine;
  const auto frame = static_cast<typename Version::Code>(std::max(geometry.frame, 1));
  put(Version::kFormCodes, 1, frame);
  for (size_t i = 0; i < 12; ++i) put(Version::kSform, i, static_cast<Real>(affine[i]));
  std::array<double, 3> lengths{};
  for (size_t i = 0; i < 3; ++i) lengths[i] = std::hypot(affine[i], affine[4 + i], affine[8 + i]);
  if (const std::optional<Qform> qform = qform_of(affine, lengths)) {
    put(Version::kFormCodes, 0, frame);
    put(Version::kPixdim, 0, static_cast<Real>(qform->handedness));
    for (size_t i = 0; i < 3; ++i) {
      put(Version::kPixdim, i + 1, static_cast<Real>(lengths[i]));
      put(Version::kQuaternion, i, static_cast<Real>(qform->quaternion[i]));
      put(Version::kQuaternion, i + 3, static_cast<Real>(affine[4 * i + 3]));
    }
  }
  return header;
}

class NiftiWriter final : public ArrayWriter {
 public:
  explicit NiftiWriter(const OutputSpec& spec) : file_(spec.name), level_(spec.level) {
    // A gzip stream is written in order, and boxes come in any.
    if (lowercase(spec.name).ends_with(".gz")) unpacked_ = scratch_beside(spec.name);
    if (spec.shape.rank() > 7) fail(ErrorCode::kUsage, "{}: NIfTI has at most 7 axes; write another format", spec.name);
    const bool fits = *std::max_element(spec.shape.begin(), spec.shape.end()) <= INT16_MAX;
    const std::string header = fits ? header_for<nifti::Nifti1>(spec) : header_for<nifti::Nifti2>(spec);
    array_ = {unpacked_ ? unpacked_.get() : file_.descriptor(), std::ssize(header), spec.shape, size_of(spec.dtype),
              spec.name};
    array_.allocate();
    if (!write_fully(array_.descriptor, 0, std::as_bytes(std::span(header)))) fail_to_write(spec.name);
  }

  void write(const View& elements) override { array_.write(elements); }

  void finish() override {
    if (unpacked_ && !pack()) fail_to_write(array_.path);
    file_.publish();
  }

 private:
  bool pack() {
    std::vector<std::byte> buffer(kMiB);
    gzFile packed = gzdopen(dup(file_.descriptor()), fmt::format("wb{}", level_).c_str());
    bool good = packed != nullptr;
    for (int64_t at = 0; good && at < array_.end(); at += kMiB) {
      const int64_t count = read_fully(unpacked_.get(), at, buffer);
      good = count > 0 && gzwrite(packed, buffer.data(), count) == count;
    }
    return gzclose(packed) == Z_OK && good;
  }

  OutputFile file_;
  int level_;
  Descriptor unpacked_;
  RawArray array_;
};

}  // namespace

std::unique_ptr<ArrayWriter> open_nifti_writer(const OutputSpec& spec) { return std::make_unique<NiftiWriter>(spec); }

}  // namespace patchfeed
