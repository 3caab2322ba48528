#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "formats/writing/dense_writer.h"

// MRC2014.
namespace patchfeed {
namespace {

// The header's words.
constexpr size_t kSizes = 0, kMode = 3, kSampling = 7, kCell = 10, kAngles = 13, kAxisOrder = 16, kLowest = 19,
                 kHighest = 20, kMean = 21, kSpaceGroup = 22, kVersion = 27, kOrigin = 49, kSignature = 52, kRms = 54;

std::optional<int32_t> mode_of(DType dtype) {
  constexpr std::array<std::pair<DType, int32_t>, 5> kModes{
      {{DType::kInt8, 0}, {DType::kInt16, 1}, {DType::kFloat32, 2}, {DType::kUInt16, 6}, {DType::kFloat16, 12}}};
  for (const auto& [known, mode] : kModes) {
    if (known == dtype) return mode;
  }
  return std::nullopt;
}

// Viewers set their contrast by these.
struct Densities {
  template <typename T>
  void add(const View& elements) {
    const std::span values(reinterpret_cast<const T*>(elements.data), elements.box.size.product());
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      if (count++ == 0) first = lowest = highest = value;
      lowest = std::min(lowest, value);
      highest = std::max(highest, value);
      sum += value - first;
      squares += (value - first) * (value - first);
    }
  }

  int64_t count = 0;
  // At first, the format's way to say that they are unknown.
  double lowest = 0;
  double highest = -1;
  double first = -2;
  double sum = 0;  // of the differences from the first, so that a large mean costs the squares no digits
  double squares = 0;
};

// Columns, rows and sections, and how many volumes there are.
std::array<int64_t, 4> sizes_of(const WriterSpec& spec) {
  std::array<int64_t, 4> sizes{1, 1, 1, 1};
  size_t next = 0;
  for (int axis = spec.shape.rank() - 1; axis >= 0; --axis) {
    sizes[spec.geometry.axes[axis].kind == AxisKind::kSpace ? next++ : 3] *= spec.shape[axis];
  }
  return sizes;
}

std::string header_of(const WriterSpec& spec, const Densities& densities) {
  std::string header(1024, '\0');
  const auto put = [&](size_t word, auto value) {
    using Word = std::conditional_t<std::is_integral_v<decltype(value)>, int32_t, float>;
    const auto narrow = static_cast<Word>(value);
    std::memcpy(&header.at(4 * word), &narrow, sizeof narrow);
  };
  const std::array<int64_t, 4> sizes = sizes_of(spec);
  const size_t space = spec.geometry.axes_of(AxisKind::kSpace).size();
  const Affine affine = spec.geometry.in_unit(unit_named("angstrom")).affine_or_spacing();
  const AlignedAxes aligned = aligned_axes(affine, space);
  for (size_t i = 0; i < 3; ++i) {
    const size_t world = aligned.world[i];
    put(kSizes + i, i == 2 ? sizes[2] * sizes[3] : sizes[i]);
    put(kAxisOrder + i, world + 1);
    put(kSampling + world, sizes[i]);
    put(kCell + world, spec.geometry.is_placed() ? step_of(affine, i) * static_cast<double>(sizes[i]) : 0.0);
    put(kAngles + i, 90.0);
    put(kOrigin + i, affine[i][3]);
  }
  put(kMode, mode_of(spec.dtype).value_or(0));
  // Images, one volume, or a stack of volumes.
  put(kSpaceGroup, space < 3 ? 0 : spec.shape.rank() == 3 ? 1 : 401);
  put(kVersion, 20141);
  header.replace(4 * kSignature, 6, "MAP DD");
  const auto count = static_cast<double>(std::max<int64_t>(densities.count, 1));
  const double shift = densities.sum / count;
  put(kLowest, densities.lowest);
  put(kHighest, densities.highest);
  put(kMean, densities.first + shift);
  put(kRms, densities.count == 0 ? -1 : std::sqrt(std::max(0.0, densities.squares / count - shift * shift)));
  return header;
}

class MrcWriter final : public ArrayWriter {
 public:
  explicit MrcWriter(const WriterSpec& spec)
      : dtype_(spec.dtype),
        file_(open_dense_writer(
            spec,
            {axes_by_kind(spec.geometry, {AxisKind::kUnknown, AxisKind::kTime, AxisKind::kChannel, AxisKind::kSpace}),
             DenseLayout::Packing::kNone, [this, spec](int64_t) { return header_of(spec, densities_); }})) {}

  void write(const View& elements) override {
    file_->write(elements);
    if (dtype_ == DType::kInt8) densities_.add<int8_t>(elements);
    if (dtype_ == DType::kInt16) densities_.add<int16_t>(elements);
    if (dtype_ == DType::kUInt16) densities_.add<uint16_t>(elements);
    if (dtype_ == DType::kFloat32) densities_.add<float>(elements);
  }
  void finish() override { file_->finish(); }

 private:
  DType dtype_;
  Densities densities_;
  std::unique_ptr<ArrayWriter> file_;
};

void check_mrc_output(const WriterSpec& spec) {
  if (!mode_of(spec.dtype)) {
    fail(ErrorCode::kUsage, "{}: MRC has no {}, only integers up to 16 bits and floats up to 32; write another format",
         spec.name, name_of(spec.dtype));
  }
  const std::array<int64_t, 4> sizes = sizes_of(spec);
  if (std::max({sizes[0], sizes[1], sizes[2] * sizes[3]}) > std::numeric_limits<int32_t>::max())
    fail(ErrorCode::kUsage, "{}: MRC has no axis of 2^31 voxels; write another format", spec.name);
}

// Its axes can trade places, but neither turn nor run backwards.
bool holds_place(const Geometry& geometry) {
  const AlignedAxes aligned = aligned_axes(geometry.affine_or_spacing(), geometry.axes_of(AxisKind::kSpace).size());
  return geometry.crs.empty() && aligned.is_exact && *std::ranges::min_element(aligned.step) >= 0;
}

}  // namespace

const OutputFormat kMrcOutput{
    .extensions = ".mrc .map .rec",
    .codecs = "none",
    .open = [](const WriterSpec& spec) -> std::unique_ptr<ArrayWriter> { return std::make_unique<MrcWriter>(spec); },
    .check = check_mrc_output,
    // Programs disagree on whether its bytes are signed.
    .widen =
        [](DType dtype) {
          return dtype == DType::kBool ? DType::kInt8 : dtype == DType::kUInt8 ? DType::kUInt16 : dtype;
        },
    .holds_place = holds_place};

}  // namespace patchfeed
