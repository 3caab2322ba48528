#include "formats/zarr/ome.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/url.h"
#include "formats/element.h"
#include "formats/place.h"

namespace patchfeed::zarr {
namespace {

constexpr size_t kMaxLevels = 32;
constexpr int kMaxFoldersUp = 2;  // from an array to its image

// Version 0.5 keeps them under a key of their own. An array or a label may itself be one of the daemon's roots, and
// what lies above is then left unread.
Document ome_attributes_in(const Tree& tree, const std::string& folder, Version version) try {
  Document document = read_attributes(tree, folder, version);
  if (member(document.json, "ome").is_object()) document.json = Json(std::move(document.json["ome"]));
  return document;
} catch (const Error& error) {
  if (error.code() != ErrorCode::kAccess) throw;
  return {nullptr, {tree.storage().budget, folder}};
}

// Empty at the top of the file system, or of a bucket.
std::string parent_of(const std::string& folder) {
  const std::string parent = normal_path(folder + "/..");
  return parent == folder ? "" : parent;
}

struct Dataset {
  std::string path;
  std::vector<AxisPlace> places;  // empty if it has no scale
};

struct Image {
  std::vector<NamedAxis> axes;
  std::vector<Dataset> datasets;
  bool is_translated = false;
};

// Before version 0.3 there were always five axes, and in 0.3 they are only names.
std::vector<NamedAxis> axes_of(const Json& axes, size_t rank) {
  if (axes.is_null() && rank == 5)
    return {axis_named("t"), axis_named("c"), axis_named("z"), axis_named("y"), axis_named("x")};
  std::vector<NamedAxis> all;
  for (size_t i = 0; i < rank; ++i) {
    const Json& entry = item(axes, i);
    NamedAxis& axis = all.emplace_back(axis_named(text_of(entry.is_string() ? entry : member(entry, "name"))));
    const std::string_view type = text_of(member(entry, "type"));
    if (type == "space") axis.kind = AxisKind::kSpace;
    if (type == "time") axis.kind = AxisKind::kTime;
    if (type == "channel") axis.kind = AxisKind::kChannel;
  }
  return all;
}

// Applies them in turn. True if one is a scale.
bool transform(const Json& owner, std::vector<AxisPlace>& places) {
  const Json& transforms = member(owner, "coordinateTransformations");
  bool is_scaled = false;
  for (size_t i = 0; !item(transforms, i).is_null(); ++i) {
    const Json& scale = member(item(transforms, i), "scale");
    const Json& translation = member(item(transforms, i), "translation");
    for (size_t axis = 0; axis < places.size(); ++axis) {
      if (scale.is_array() && scale.size() == places.size()) {
        const auto factor = static_cast<double>(number_of(scale[axis]).value_or(0));
        places[axis].step *= factor;
        places[axis].origin *= factor;
        is_scaled = true;
      }
      if (translation.is_array() && translation.size() == places.size()) {
        places[axis].origin += static_cast<double>(number_of(translation[axis]).value_or(0));
      }
    }
  }
  return is_scaled;
}

// To the letter, levels with one translation share their first voxel's middle. But their writers shrink an image within
// its bounds and leave the shift out, so they share its corner.
void align_corners(std::vector<Dataset>& datasets) {
  const std::vector<AxisPlace> finest = datasets.front().places;
  const auto starts_alike = [&](const Dataset& one) {
    return std::ranges::equal(one.places, finest, {}, &AxisPlace::origin, &AxisPlace::origin);
  };
  if (!std::ranges::all_of(datasets, starts_alike)) return;
  for (Dataset& dataset : datasets) {
    for (size_t axis = 0; axis < finest.size(); ++axis) {
      dataset.places[axis].origin += (dataset.places[axis].step - finest[axis].step) / 2;
    }
  }
}

Image image_of(const Json& json, size_t rank) {
  const Json& axes = member(json, "axes");
  Image image{axes_of(axes, rank)};
  const Json& datasets = member(json, "datasets");
  for (size_t i = 0; i < kMaxLevels && !item(datasets, i).is_null(); ++i) {
    std::vector<AxisPlace> places;
    places.reserve(rank);
    for (size_t axis = 0; axis < rank; ++axis) {
      places.push_back({.step = 1, .unit = unit_named(text_of(member(item(axes, axis), "unit")))});
    }
    const bool is_scaled = transform(item(datasets, i), places);
    if (!transform(json, places) && !is_scaled) places.clear();
    if (i == 0) image.is_translated = std::ranges::count(places, 0.0, &AxisPlace::origin) < std::ssize(places);
    image.datasets.push_back({path_of(item(datasets, i)), std::move(places)});
  }
  if (!image.datasets.empty()) align_corners(image.datasets);
  return image;
}

std::string array_document(const std::string& folder, Version version) {
  return folder + (version == Version::kV3 ? "/zarr.json" : "/.zarray");
}

// Of rank 0 if there is no such array.
Coords shape_in(const Tree& tree, const std::string& folder, Version version) {
  return sizes_of(member(read_document(tree, array_document(folder, version)).json, "shape"), 0).value_or(Coords());
}

// The user's own name for the image is kept, where it leads to the level.
ArrayName name_of_level(ArrayName name, const std::string& group, const std::string& own, const std::string& path) {
  std::string& end = name.inner.empty() ? name.file : name.inner;
  if (!end.ends_with("/" + own)) return {group + "/" + path, ""};
  end.replace(end.size() - own.size(), own.size(), path);
  return name;
}

// Reads what the attributes of a group say about one array below it.
class ImageReader {
 public:
  ImageReader(const Tree& tree, std::string group, Version version, Image image)
      : tree_(tree), group_(std::move(group)), version_(version), image_(std::move(image)) {}

  // The number of the dataset in `folder`.
  [[nodiscard]] std::optional<size_t> find(const std::string& folder) const {
    for (size_t i = 0; i < image_.datasets.size(); ++i) {
      if (!image_.datasets[i].path.empty() && folder_of(i) == folder) return i;
    }
    return std::nullopt;
  }

  void describe(const ArrayName& name, size_t own, ArrayInfo& info) {
    std::vector<std::string> documents;
    for (size_t i = own + 1; i < image_.datasets.size(); ++i)
      documents.push_back(array_document(folder_of(i), version_));
    tree_.look_ahead(documents);
    set_axes(info, image_.axes);
    for (size_t i = own + 1; i < image_.datasets.size(); ++i) add_if_coarser(name, own, i, info);
    if (parent_of(group_).ends_with("/labels")) follow_image(own, info);
    if (!image_.datasets[own].places.empty()) set_place(info, image_.datasets[own].places);
  }

 private:
  [[nodiscard]] std::string folder_of(size_t number) const {
    return normal_path(group_ + "/" + image_.datasets[number].path);
  }

  void add_if_coarser(const ArrayName& name, size_t own, size_t other, ArrayInfo& info) const {
    const Dataset& fine = image_.datasets[own];
    const Dataset& coarse = image_.datasets[other];
    if (!folder_of(other).starts_with(group_ + "/")) return;
    Level level{name_of_level(name, group_, fine.path, coarse.path), shape_in(tree_, folder_of(other), version_)};
    for (size_t axis = 0; axis < std::min(fine.places.size(), coarse.places.size()); ++axis) {
      const AxisPlace& from = fine.places[axis];
      const bool is_known = from.step != 0 && image_.axes[axis].kind != AxisKind::kChannel;
      level.scale.push_back(is_known ? coarse.places[axis].step / from.step : 1);
      level.offset.push_back(is_known ? (coarse.places[axis].origin - from.origin) / from.step : 0);
    }
    add_level(info, std::move(level));
  }

  // A label under an image's `labels` covers that image unless it is translated. ome-zarr-py gives it a scale of 1 and
  // no unit by default, whatever the image has.
  void follow_image(size_t own, ArrayInfo& info) {
    const std::string folder = parent_of(parent_of(group_));
    const Document attributes = ome_attributes_in(tree_, folder, version_);
    const Json& json = item(member(attributes.json, "multiscales"), 0);
    if (json.is_null()) return;
    info.is_label = true;
    const size_t rank = member(json, "axes").is_array() ? std::min<size_t>(member(json, "axes").size(), kMaxRank) : 5;
    const Image image = image_of(json, rank);
    if (image_.is_translated || image.datasets.empty() || image.datasets[0].places.empty()) return;
    const auto is_default = [](const AxisPlace& place) { return place.step == 1 && place.unit == 0; };
    const bool has_scale = !std::ranges::all_of(image_.datasets[0].places, is_default);
    const Coords shape = has_scale ? Coords() : shape_in(tree_, folder + "/" + image.datasets[0].path, version_);
    std::vector<AxisPlace>& places = image_.datasets[own].places;
    places.resize(image_.axes.size());
    for (const int axis : info.placed_axes()) {
      const auto same = std::ranges::find(image.axes, image_.axes[axis].name, &NamedAxis::name);
      if (same == image.axes.end() || same->name.empty()) continue;
      const auto other = static_cast<int>(same - image.axes.begin());
      const AxisPlace& model = image.datasets[0].places[other];
      AxisPlace& place = places[axis];
      if (other < shape.rank() && info.shape[axis] > 0) {
        place.step = model.step * static_cast<double>(shape[other]) / static_cast<double>(info.shape[axis]);
      }
      if (place.unit == 0) place.unit = model.unit;
      const double factor = model.unit > 0 ? model.unit / place.unit : 1;
      place.origin = model.origin * factor + (place.step - model.step * factor) / 2;
    }
  }

  const Tree& tree_;
  std::string group_;
  Version version_;
  Image image_;
};

// The specification has no key for a class's name, and these are in use.
void read_classes(const Json& label, ArrayInfo& info) {
  const Json& properties = member(label, "properties");
  for (size_t i = 0; !item(properties, i).is_null(); ++i) {
    const std::optional<long double> value = number_of(member(item(properties, i), "label-value"));
    if (!value || !element_of(*value, {DType::kInt64})) continue;
    for (const char* key : {"name", "class"}) {
      const std::string_view name = text_of(member(item(properties, i), key));
      if (!name.empty()) info.class_names.emplace(static_cast<int64_t>(*value), name);
    }
  }
}

}  // namespace

// Some writers give a number.
std::string path_of(const Json& level) {
  const Json& path = member(level, "path");
  const std::string text = path.is_number_unsigned() ? path.dump() : std::string(text_of(path));
  return text.find('\0') == std::string::npos ? text : "";
}

bool read_ome(const Tree& tree, const ArrayName& name, Version version, ArrayInfo& info) {
  const std::string folder = normal_path(name.file + name.inner);
  std::vector<std::string> groups;
  std::vector<std::string> documents;
  for (std::string group = parent_of(folder); !group.empty() && groups.size() < kMaxFoldersUp;
       group = parent_of(group)) {
    groups.push_back(group);
    documents.push_back(attributes_path(group, version));
  }
  tree.look_ahead(documents);
  for (const std::string& group : groups) {
    const Document attributes = ome_attributes_in(tree, group, version);
    const Json& images = member(attributes.json, "multiscales");
    for (size_t i = 0; !item(images, i).is_null(); ++i) {
      ImageReader reader(tree, group, version, image_of(item(images, i), info.shape.rank()));
      const std::optional<size_t> own = reader.find(folder);
      if (!own) continue;
      info.is_label = attributes.json.contains("image-label");
      read_classes(member(attributes.json, "image-label"), info);
      reader.describe(name, *own, info);
      return true;
    }
  }
  return false;
}

std::optional<std::string> first_level(const Tree& tree, const std::string& folder) {
  const Version version = tree.document(folder + "/zarr.json") ? Version::kV3 : Version::kV2;
  const auto first_in = [](const Document& attributes) {
    return path_of(item(member(item(member(attributes.json, "multiscales"), 0), "datasets"), 0));
  };
  const Document attributes = ome_attributes_in(tree, folder, version);
  if (std::string path = first_in(attributes); !path.empty()) return path;
  if (!attributes.json.contains("bioformats2raw.layout") || tree.document(attributes_path(folder + "/1", version))) {
    return std::nullopt;
  }
  const std::string path = first_in(ome_attributes_in(tree, folder + "/0", version));
  return path.empty() ? std::nullopt : std::optional("0/" + path);
}

}  // namespace patchfeed::zarr
