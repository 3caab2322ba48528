#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "formats/dense_volume.h"
#include "formats/format.h"
#include "formats/header_fields.h"
#include "formats/place.h"
#include "formats/recoded_volume.h"
#include "formats/text_fields.h"

// MRC2014, and the CCP4 maps that share its header.
namespace patchfeed {
namespace {

constexpr int64_t kHeaderBytes = 1024;
constexpr size_t kSizes = 0, kMode = 12, kStart = 16, kSampling = 28, kCell = 40, kAngles = 52, kAxisOrder = 64,
                 kRange = 76, kSpaceGroup = 88, kExtendedBytes = 92, kImodStamp = 152, kImodFlags = 156, kOrigin = 196,
                 kSignature = 208, kMachineStamp = 212;
constexpr int32_t kImod = 1146047817;
// A signed byte that stays so near -128 is no image's.
constexpr float kMostShiftedLabels = 32;

std::optional<DType> dtype_of_mode(int32_t mode) {
  constexpr std::array<std::pair<int32_t, DType>, 5> kModes{
      {{0, DType::kInt8}, {1, DType::kInt16}, {2, DType::kFloat32}, {6, DType::kUInt16}, {12, DType::kFloat16}}};
  for (const auto& [known, dtype] : kModes) {
    if (known == mode) return dtype;
  }
  return std::nullopt;
}

// Many writers get the stamp wrong, so numbers that are small in one byte order only come first.
bool is_swapped(std::string_view head) {
  for (const size_t offset : {kMode, kAxisOrder}) {
    const bool little = HeaderFields(head, false).get<uint32_t>(offset) <= 0xffff;
    const bool big = HeaderFields(head, true).get<uint32_t>(offset) <= 0xffff;
    if (little != big) return big;
  }
  return head[kMachineStamp] == '\x11';
}

Coords stored_shape(const HeaderFields& header) {
  return {header.get<int32_t>(kSizes, 2), header.get<int32_t>(kSizes, 1), header.get<int32_t>(kSizes, 0)};
}

bool matches(const Probe& probe) {
  if (std::ssize(probe.head) < kHeaderBytes) return false;
  if (probe.head.compare(kSignature, 3, "MAP") == 0) return true;
  // Older files have no signature, and are known by a header that explains their exact size.
  const HeaderFields header(probe.head, is_swapped(probe.head));
  const std::optional<DType> dtype = dtype_of_mode(header.get<int32_t>(kMode));
  const int64_t bytes = dtype ? checked_product(stored_shape(header), size_of(*dtype)) : 0;
  return bytes > 0 && probe.file->size() == kHeaderBytes + header.get<int32_t>(kExtendedBytes) + bytes;
}

// Which of X, Y and Z the columns, rows and sections follow.
std::array<int, 3> axis_order(const HeaderFields& header) {
  constexpr std::array kPlain{0, 1, 2};
  std::array<int, 3> order{};
  for (size_t i = 0; i < 3; ++i) order.at(i) = std::clamp(header.get<int32_t>(kAxisOrder, i), 0, 4) - 1;
  return std::ranges::is_permutation(order, kPlain) ? order : kPlain;
}

// The directions of a crystal's cell, by its edges: the first lies along x, and the second in the plane of x and y.
std::array<std::array<double, 3>, 3> cell_directions(const HeaderFields& header) {
  std::array<double, 3> cosine{};
  for (size_t i = 0; i < 3; ++i) {
    const double degrees = header.get<float>(kAngles, i);
    if (degrees > 0 && degrees < 180 && degrees != 90) cosine.at(i) = std::cos(degrees * std::numbers::pi / 180);
  }
  const double sine = std::sqrt(1 - cosine[2] * cosine[2]);
  const double y = (cosine[0] - cosine[1] * cosine[2]) / sine;
  return {{{1, 0, 0}, {cosine[2], sine, 0}, {cosine[1], y, std::sqrt(1 - cosine[1] * cosine[1] - y * y)}}};
}

// The first voxel lies at the origin, or where that is 0, at the indices that the map starts with.
void read_place(const HeaderFields& header, ArrayInfo& info) {
  const std::array<int, 3> order = axis_order(header);
  const auto directions = cell_directions(header);
  const int rank = info.shape.rank();
  info.spacing.assign(rank, 0);
  info.axes.resize(rank);
  Affine affine{};
  for (int column = 0; column < 3; ++column) {
    const int world = order.at(column);
    const int32_t samples = header.get<int32_t>(kSampling, world);
    const double step = samples > 0 ? spacing_from(static_cast<double>(header.get<float>(kCell, world)) / samples) : 0;
    for (size_t row = 0; row < 3; ++row) {
      affine.at(row).at(column) = directions.at(world).at(row) * (step > 0 || column < 2 ? step : 1);
      affine.at(row)[3] += affine.at(row).at(column) * header.get<int32_t>(kStart, column);
    }
    if (column >= rank) continue;
    info.spacing[rank - 1 - column] = step;
    info.axes[rank - 1 - column] = axis_named(std::string_view("xyz").substr(world, 1));
    if (step > 0) info.unit = unit_named("angstrom");
  }
  const auto origin = [&](size_t row) { return header.get<float>(kOrigin, row); };
  const bool has_origin = origin(0) != 0 || origin(1) != 0 || origin(2) != 0;
  for (size_t row = 0; has_origin && row < 3; ++row) affine.at(row)[3] = origin(row);
  if (is_usable(affine)) info.affine = rank == 2 ? flattened(affine) : affine;
}

// The standard's bytes are signed. IMOD's were unsigned, and where it now writes signed ones it takes 128 off.
void read_signedness(const Probe& probe, const HeaderFields& header, ArrayInfo& info) {
  const float lowest = header.get<float>(kRange, 0);
  const float highest = header.get<float>(kRange, 1);
  const bool is_imod = header.get<int32_t>(kImodStamp) == kImod;
  const bool is_flagged_signed = (header.get<uint32_t>(kImodFlags) & 1U) != 0;
  if (is_imod ? !is_flagged_signed : lowest >= 0 && highest > 127 && highest <= 255) {
    info.declared_dtype = std::exchange(info.encoding.dtype, DType::kUInt8);
    info.notes.emplace_back(is_imod ? "unsigned bytes, by IMOD's flag" : "unsigned bytes, by the header's range");
  } else if (is_imod) {
    // Other programs copy the stamp and the range from a tomogram's header, so the first voxel has a say.
    const int64_t first = kHeaderBytes + header.get<int32_t>(kExtendedBytes);
    const std::string voxel = probe.packing == Packing::kNone ? probe.file->read_text(first, 1) : "";
    const bool is_background = !voxel.empty() && voxel[0] == '\0';
    info.has_shifted_labels =
        (lowest == -128 && !is_background) || (!voxel.empty() && static_cast<int8_t>(voxel[0]) < -1);
  }
}

std::unique_ptr<Volume> open_mrc(const Probe& probe) {
  const std::string& name = probe.name.file;
  const bool swapped = is_swapped(probe.head);
  const HeaderFields header(probe.head, swapped);
  const std::optional<DType> dtype = dtype_of_mode(header.get<int32_t>(kMode));
  if (!dtype) {
    fail(ErrorCode::kData, "{}: MRC mode {} is not supported; save it in mode 0, 1, 2, 6 or 12", name,
         header.get<int32_t>(kMode));
  }
  const Coords shape = stored_shape(header);
  ArrayInfo info{.format = "MRC", .shape = shape, .encoding = {*dtype, swapped}};
  const int32_t space_group = header.get<int32_t>(kSpaceGroup);
  const int32_t sections = header.get<int32_t>(kSampling, 2);
  const int32_t extended_bytes = header.get<int32_t>(kExtendedBytes);
  const bool stack_of_volumes = space_group >= 401 && space_group <= 630;
  if (extended_bytes < 0 || (stack_of_volumes && (sections <= 0 || shape[0] % sections != 0))) {
    fail(ErrorCode::kData, "{}: the MRC header is damaged; copy or write the file again", name);
  }
  if (stack_of_volumes) {
    info.shape = {shape[0] / sections, sections, shape[1], shape[2]};
  } else if (space_group == 0 && shape[0] == 1) {
    info.shape = {shape[1], shape[2]};
  }
  read_place(header, info);
  if (*dtype == DType::kInt8) read_signedness(probe, header, info);
  auto volume =
      make_dense_volume(probe.storage, name, info, {{{probe.file, kHeaderBytes + extended_bytes, probe.packing}}});
  const float highest = header.get<float>(kRange, 1);
  const bool is_plainly_label =
      header.get<float>(kRange, 0) == -128 && highest >= -128 && highest < -128 + kMostShiftedLabels;
  return is_plainly_label ? as_label(std::move(volume)) : std::move(volume);
}

}  // namespace

const Format kMrcFormat{"MRC", matches, open_mrc};

}  // namespace patchfeed
