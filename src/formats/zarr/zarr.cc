#include <algorithm>

#include "base/error.h"
#include "formats/format.h"
#include "formats/place.h"
#include "formats/recoded_volume.h"
#include "formats/zarr/array_volume.h"
#include "formats/zarr/ome.h"
#include "formats/zarr/xarray.h"
#include "formats/zip.h"

namespace patchfeed {
namespace zarr {
namespace {

std::vector<std::string> arrays_in(const Tree& tree) {
  std::vector<std::string> arrays =
      tree.arrays([&](const std::string& folder) { return node_in(tree, folder) == Node::kArray; });
  const std::string& root = tree.probe().name.file;
  std::erase_if(arrays, [&](const std::string& inner) { return !inner.empty() && is_coordinate(tree, root + inner); });
  std::ranges::sort(arrays);
  return arrays;
}

std::vector<std::string> list(const Probe& probe) { return arrays_in(*open_tree(probe)); }

std::optional<std::string> main_array(const Probe& probe) {
  const std::unique_ptr<Tree> tree = open_tree(probe);
  if (node_in(*tree, probe.name.file) == Node::kArray) return "";
  const std::optional<std::string> level = first_level(*tree, probe.name.file);
  return level ? std::optional("/" + *level) : std::nullopt;
}

std::unique_ptr<Volume> open_array(const Tree& tree, const ArrayName& name) {
  const std::string folder = name.file + name.inner;
  Array array = read_array(tree, folder, name.text());
  ArrayInfo& info = array.info;
  Document document = read_attributes(tree, folder, array.version);
  // In version 2, xarray keeps its _FillValue as the array's own.
  if (array.version == Version::kV2 && document.json.contains("_ARRAY_DIMENSIONS") && !array.stated_fill.is_null()) {
    document.json.emplace("_FillValue", array.stated_fill);
  }
  const JsonAttributes attributes(std::move(document));
  if (array.version == Version::kV2) array.dimensions = attributes.texts("_ARRAY_DIMENSIONS");
  const bool is_ome = read_ome(tree, name, array.version, info);
  if (info.axes.empty()) set_axes(info, array.dimensions);
  std::vector<long double> missing;
  if (!read_own_attributes(attributes, info) && !is_ome) {
    if (!array.dimensions.empty() && std::ssize(array.dimensions) == info.shape.rank()) {
      missing = read_xarray(tree, folder, attributes, array);
    }
    read_axis_names(attributes, AxisOrder::kSlowestFirst, info);
    if (info.spacing.empty()) read_voxel_size(attributes, AxisOrder::kSlowestFirst, info);
  }
  return with_missing_values(make_array_volume(tree, folder, name.text(), std::move(array)), missing);
}

std::unique_ptr<Volume> open(const Probe& probe) {
  const std::unique_ptr<Tree> tree = open_tree(probe);
  ArrayName name = probe.name;
  Node node = node_in(*tree, name.file + name.inner);
  if (const auto level = node == Node::kGroup ? first_level(*tree, name.file + name.inner) : std::nullopt) {
    name.inner += "/" + *level;
    node = node_in(*tree, name.file + name.inner);
  }
  if (node == Node::kArray) return open_array(*tree, name);
  const std::vector<std::string> arrays = arrays_in(*tree);
  if (arrays.empty()) fail(ErrorCode::kData, "{}: holds no array; check that it is the right folder", name.file);
  if (arrays[0].empty()) fail(ErrorCode::kData, "{}: is itself the array; leave out ':{}'", name.file, name.inner);
  fail(ErrorCode::kData, "{}: has no array {}; name one of {}", name.file, name.inner, list_text(arrays));
}

bool matches(const Probe& probe) {
  if (!probe.file) return node_in(*open_tree(probe), probe.name.file) != Node::kNone;
  // An NPZ names its first array at its start, which spares reading its directory twice.
  if (!zip::starts_archive(probe.head) || probe.packing != Packing::kNone ||
      probe.head.find(".npy") != std::string::npos) {
    return false;
  }
  bool has_document = false;
  zip::for_each_entry(*probe.file,
                      [&](std::string_view name, const zip::Entry&) { has_document |= is_document(name); });
  return has_document;
}

}  // namespace
}  // namespace zarr

const Format kZarrFormat{"Zarr", zarr::matches, zarr::open, zarr::list, zarr::main_array};

}  // namespace patchfeed
