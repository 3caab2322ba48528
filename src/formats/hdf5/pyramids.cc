#include <fmt/core.h>

#include <algorithm>

#include "formats/hdf5/conventions.h"
#include "formats/hdf5/metadata.h"
#include "formats/place.h"
#include "formats/text_fields.h"

// The layouts of Imaris and of BigDataViewer, which keep a dataset for each level, time and channel.
namespace patchfeed::hdf5 {
namespace {

constexpr int kMaxLevels = 32;
constexpr std::string_view kImarisLevel = "ResolutionLevel ";

bool exists(hid_t file, const std::string& path) { return H5Lexists(file, path.c_str(), H5P_DEFAULT) > 0; }

// Of rank 0 unless it is a dataset of three axes.
Coords shape_at(const OpenDataset& open, const std::string& path) {
  const Id dataset = exists(open.file, path) ? open.session.open_object(open.file, path) : Id();
  const Id space(dataset ? H5Dget_space(dataset.get()) : H5I_INVALID_HID);
  std::array<hsize_t, 3> sizes{};
  if (!space || H5Sget_simple_extent_ndims(space.get()) != 3) return {};
  H5Sget_simple_extent_dims(space.get(), sizes.data(), nullptr);
  return {static_cast<int64_t>(sizes[0]), static_cast<int64_t>(sizes[1]), static_cast<int64_t>(sizes[2])};
}

// Imaris pads an array to whole chunks, and gives the image's size as text.
Coords without_padding(hid_t file, const std::string& path, Coords shape) {
  const std::string channel = path.substr(0, path.rfind('/'));
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::string name = fmt::format("ImageSize{}", "ZYX"[axis]);
    const auto size = parse_number<int64_t>(text_attribute(file, channel.c_str(), name.c_str()));
    if (size && *size > 0) shape[axis] = std::min(shape[axis], *size);
  }
  return shape;
}

// For each of BigDataViewer's levels, how much coarser it is along x, y and z.
std::vector<double> factors_at(const OpenDataset& open, const std::string& path) {
  const Id table = open.session.open_object(open.file, path);
  const Id creation(H5Dget_create_plist(table.get()));
  const hssize_t count = H5Sget_simple_extent_npoints(Id(H5Dget_space(table.get())).get());
  if (count < 3 || count > hssize_t{3} * kMaxLevels || H5Pget_layout(creation.get()) == H5D_VIRTUAL ||
      H5Pget_external_count(creation.get()) != 0) {
    return {};
  }
  std::vector<double> factors(count);
  if (H5Dread(table.get(), H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, factors.data()) < 0) return {};
  return factors;
}

}  // namespace

bool read_imaris(const OpenDataset& open, ArrayInfo& info) {
  const std::vector<std::string_view> parts = words(open.name.inner, "/");
  if (parts.size() != 5 || parts[0] != "DataSet" || !parts[1].starts_with(kImarisLevel) || parts[4] != "Data" ||
      info.shape.rank() != 3) {
    return false;
  }
  const Coords padded = std::exchange(info.shape, without_padding(open.file, open.name.inner, info.shape));
  if (padded != info.shape) {
    info.declared_shape = padded;
    info.notes.push_back(fmt::format("its padding to {} is left out", shape_text(padded)));
  }
  name_image_axes(info);
  const auto text = [&](const std::string& name) {
    return text_attribute(open.file, "/DataSetInfo/Image", name.c_str());
  };
  const std::string unit = text("Unit");
  std::vector<AxisPlace> places;
  for (int axis = 0; axis < 3; ++axis) {
    const double first = parse_number<double>(text(fmt::format("ExtMin{}", 2 - axis))).value_or(0);
    const double last = parse_number<double>(text(fmt::format("ExtMax{}", 2 - axis))).value_or(first);
    const double step = (last - first) / static_cast<double>(info.shape[axis]);
    places.push_back({.step = step, .origin = first + step / 2, .unit = unit_named(unit.empty() ? "um" : unit)});
  }
  set_place(info, places);
  const int own = parse_number<uint8_t>(parts[1].substr(kImarisLevel.size())).value_or(kMaxLevels);
  for (int number = own + 1; number < kMaxLevels; ++number) {
    const std::string path = fmt::format("/DataSet/{}{}/{}/{}/Data", kImarisLevel, number, parts[2], parts[3]);
    const Coords shape = shape_at(open, path);
    if (shape.rank() == 0) break;
    add_level(info, {{open.name.file, path}, without_padding(open.file, path, shape)});
  }
  return true;
}

std::optional<std::string> only_image(Session& session, hid_t file) {
  const std::string level = "/DataSet/ResolutionLevel 0";
  const std::string image = level + "/TimePoint 0/Channel 0/Data";
  const bool is_only =
      exists(file, image) && !exists(file, level + "/TimePoint 1") && !exists(file, level + "/TimePoint 0/Channel 1");
  session.check_sources_were_read({});
  return is_only ? std::optional(image) : std::nullopt;
}

// The voxel's size and place are in an XML file beside it, which is not read.
bool read_big_data_viewer(const OpenDataset& open, ArrayInfo& info) {
  const std::vector<std::string_view> parts = words(open.name.inner, "/");
  if (parts.size() != 4 || parts[3] != "cells" || info.shape.rank() != 3 ||
      !exists(open.file, fmt::format("/{}/resolutions", parts[1]))) {
    return false;
  }
  if (info.axes.empty()) name_image_axes(info);
  // Java has no unsigned integers. Newer files name their type.
  const std::string type = ObjectAttributes(open.file, fmt::format("/{}", parts[1])).text("dataType");
  if (info.encoding.dtype == DType::kInt16 && (type.empty() || type == "uint16")) {
    info.declared_dtype = std::exchange(info.encoding.dtype, DType::kUInt16);
    info.notes.emplace_back("unsigned, as BigDataViewer shows it");
  }
  const std::vector<double> factors = factors_at(open, fmt::format("/{}/resolutions", parts[1]));
  const size_t own = parse_number<uint8_t>(parts[2]).value_or(kMaxLevels);
  for (size_t number = own + 1; number < factors.size() / 3; ++number) {
    Level level{{open.name.file, fmt::format("/{}/{}/{}/cells", parts[0], parts[1], number)}};
    level.shape = shape_at(open, level.name.inner);
    for (size_t axis = 3; axis-- > 0;) level.scale.push_back(factors[3 * number + axis] / factors[3 * own + axis]);
    add_level(info, std::move(level));
  }
  return true;
}

}  // namespace patchfeed::hdf5
