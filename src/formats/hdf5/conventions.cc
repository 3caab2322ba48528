#include "formats/hdf5/conventions.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "formats/cf.h"
#include "formats/hdf5/metadata.h"
#include "formats/place.h"

namespace patchfeed::hdf5 {
namespace {

// What NetCDF puts where a float was never written, or was masked, and the variable names no _FillValue.
constexpr double kDefaultFill = 9.9692099683868690e+36;
constexpr int64_t kMaxCoordinateChunkBytes = 16 * kMiB;

// The first dimension scale of each axis; invalid where it has none.
std::vector<Id> scales_of(hid_t dataset, int rank) {
  std::vector<Id> scales(rank);
  if (!ObjectAttributes(dataset).has("DIMENSION_LIST")) return scales;
  const Id list(H5Aopen(dataset, "DIMENSION_LIST", H5P_DEFAULT));
  std::vector<hvl_t> entries(rank);
  if (H5Sget_simple_extent_npoints(Id(H5Aget_space(list.get())).get()) != rank ||
      H5Aread(list.get(), Id(H5Tvlen_create(H5T_STD_REF_OBJ)).get(), entries.data()) < 0) {
    return scales;
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (entries[axis].len > 0) scales[axis] = Id(H5Rdereference2(dataset, H5P_DEFAULT, H5R_OBJECT, entries[axis].p));
    H5free_memory(entries[axis].p);
  }
  return scales;
}

bool is_bare_dimension(const Id& scale) {
  return ObjectAttributes(scale.get()).text("NAME").starts_with("This is a netCDF dimension but not");
}

std::string name_of_scale(const Id& scale) {
  if (!scale) return "";
  // Finding an object's path takes a search of the file.
  if (!is_bare_dimension(scale)) return ObjectAttributes(scale.get()).text("NAME");
  const std::string path = text_from([&](char* text, size_t size) { return H5Iget_name(scale.get(), text, size); });
  return path.substr(path.rfind('/') + 1);
}

class Variables final : public cf::Variables {
 public:
  Variables(const OpenDataset& open, const Coords& shape)
      : open_(open), shape_(shape), scales_(scales_of(open.dataset, shape.rank())) {}

  // Labels come before the names of the scales.
  [[nodiscard]] std::vector<std::string> axis_names() const {
    std::vector<std::string> names = ObjectAttributes(open_.dataset).texts("DIMENSION_LABELS");
    names.resize(scales_.size());
    for (size_t axis = 0; axis < names.size(); ++axis) {
      if (names[axis].empty()) names[axis] = name_of_scale(scales_[axis]);
    }
    return names;
  }

  [[nodiscard]] std::unique_ptr<Attributes> coordinate_attributes(int axis) override {
    if (!scales_[axis] || is_bare_dimension(scales_[axis])) return nullptr;
    return std::make_unique<ObjectAttributes>(scales_[axis].get());
  }

  [[nodiscard]] std::vector<double> coordinates(int axis, std::span<const int64_t> positions) override {
    const hid_t scale = scales_[axis].get();
    const Id space(H5Dget_space(scale));
    if (H5Sget_simple_extent_ndims(space.get()) != 1 || H5Sget_simple_extent_npoints(space.get()) != shape_[axis] ||
        !element_type_of(Id(H5Dget_type(scale)).get()) || !pay_for_reading(scale)) {
      return {};
    }
    const std::vector<hsize_t> points(positions.begin(), positions.end());
    const hsize_t count = points.size();
    std::vector<double> values(count);
    Session& session = open_.session;
    session.check(H5Sselect_elements(space.get(), H5S_SELECT_SET, count, points.data()));
    session.check(H5Dread(scale, H5T_NATIVE_DOUBLE, session.own(H5Screate_simple(1, &count, nullptr)).get(),
                          space.get(), H5P_DEFAULT, values.data()));
    return values;
  }

  // It may lie in any group above.
  [[nodiscard]] std::unique_ptr<Attributes> attributes_of(const std::string& name) override {
    std::string group = name.starts_with('/') ? "/" : open_.name.inner;
    for (size_t slash = 0; (slash = group.rfind('/')) != std::string::npos;) {
      group.resize(slash);
      const std::string path = fmt::format("{}/{}", group, name);
      if (H5Lexists(open_.file, path.c_str(), H5P_DEFAULT) > 0)
        return std::make_unique<ObjectAttributes>(open_.file, path);
    }
    return nullptr;
  }

 private:
  // False for data in other files, which the library would open without regard to the roots.
  [[nodiscard]] bool pay_for_reading(hid_t scale) const {
    const Id creation(H5Dget_create_plist(scale));
    const H5D_layout_t layout = H5Pget_layout(creation.get());
    if (layout == H5D_VIRTUAL || H5Pget_external_count(creation.get()) != 0) return false;
    hsize_t chunk = 0;
    if (layout == H5D_CHUNKED && H5Pget_chunk(creation.get(), 1, &chunk) != 1) return false;
    if (chunk > kMaxCoordinateChunkBytes / sizeof(double)) return false;
    open_.session.add_memory(static_cast<int64_t>(3 * chunk * sizeof(double)));
    return true;
  }

  const OpenDataset& open_;
  Coords shape_;
  std::vector<Id> scales_;
};

// Libraries before 4.4 leave no mark on the file, but do on its dimensions or variables.
bool is_netcdf(const OpenDataset& open) {
  const ObjectAttributes own(open.dataset);
  const ObjectAttributes root(open.file, "/");
  return root.has("_NCProperties") || root.has("_nc3_strict") || own.has("_Netcdf4Coordinates") ||
         own.has("_Netcdf4Dimid") || (own.has("DIMENSION_LIST") && (own.has("_FillValue") || root.has("Conventions")));
}

std::vector<long double> read_netcdf_values(const ObjectAttributes& attributes, ArrayInfo& info) {
  std::vector<long double> others = cf::read_values(attributes, info);
  const DType dtype = info.encoding.dtype;
  if (!info.nodata && (dtype == DType::kFloat32 || dtype == DType::kFloat64)) {
    info.nodata = kDefaultFill;
    info.shows_nodata_as_nan = true;
  }
  return others;
}

}  // namespace

std::vector<long double> read_conventions(const OpenDataset& open, ArrayInfo& info) {
  if (read_imaris(open, info)) return {};
  const ObjectAttributes attributes(open.dataset);
  Variables variables(open, info.shape);
  set_axes(info, variables.axis_names());
  if (read_own_attributes(attributes, info)) return {};
  read_axis_names(attributes, AxisOrder::kSlowestFirst, info);
  cf::read_place(attributes, variables, info);
  if (info.spacing.empty()) read_voxel_size(attributes, AxisOrder::kSlowestFirst, info);
  if (read_big_data_viewer(open, info)) return {};
  if (is_netcdf(open)) return read_netcdf_values(attributes, info);
  for (const char* name : {"scale_factor", "add_offset", "_FillValue"}) {
    if (attributes.has(name))
      info.notes.push_back(fmt::format("{} is not applied, since the file is not NetCDF", name));
  }
  return {};
}

}  // namespace patchfeed::hdf5
