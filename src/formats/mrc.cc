#include "base/error.h"
#include "formats/dense_volume.h"
#include "formats/format.h"
#include "formats/header_fields.h"
#include "formats/text_fields.h"

// MRC2014, and the CCP4 maps that share its header.
namespace patchfeed {
namespace {

constexpr int64_t kHeaderBytes = 1024;
constexpr size_t kSizes = 0, kMode = 12, kSampling = 28, kCell = 40, kAxisOrder = 64, kSpaceGroup = 88,
                 kExtendedBytes = 92, kSignature = 208, kMachineStamp = 212;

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

// The cell is given along X, Y and Z, which the sections, rows and columns may follow in any order.
std::vector<double> spacing_of(const HeaderFields& header) {
  std::vector<double> spacing;
  for (int axis = 2; axis >= 0; --axis) {
    const int32_t named = header.get<int32_t>(kAxisOrder, axis);
    const int world = named >= 1 && named <= 3 ? named - 1 : axis;
    const int32_t samples = header.get<int32_t>(kSampling, world);
    spacing.push_back(samples > 0 ? spacing_from(static_cast<double>(header.get<float>(kCell, world)) / samples) : 0);
  }
  return spacing;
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
  ArrayInfo info{.format = "MRC", .shape = shape, .encoding = {*dtype, swapped}, .spacing = spacing_of(header)};
  const int32_t space_group = header.get<int32_t>(kSpaceGroup);
  const int32_t sections = header.get<int32_t>(kSampling, 2);
  const int32_t extended_bytes = header.get<int32_t>(kExtendedBytes);
  const bool stack_of_volumes = space_group >= 401 && space_group <= 630;
  if (extended_bytes < 0 || (stack_of_volumes && (sections <= 0 || shape[0] % sections != 0))) {
    fail(ErrorCode::kData, "{}: the MRC header is damaged; copy or write the file again", name);
  }
  if (stack_of_volumes) {
    info.shape = {shape[0] / sections, sections, shape[1], shape[2]};
    info.spacing.insert(info.spacing.begin(), 0);
  } else if (space_group == 0 && shape[0] == 1) {
    info.shape = {shape[1], shape[2]};
    info.spacing.erase(info.spacing.begin());
  }
  return make_dense_volume(probe.storage, name, info, {{{probe.file, kHeaderBytes + extended_bytes, probe.packing}}});
}

}  // namespace

const Format kMrcFormat{"MRC", matches, open_mrc};

}  // namespace patchfeed
