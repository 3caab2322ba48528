#include "formats/zarr/document.h"

#include <filesystem>

#include "base/error.h"
#include "formats/text_fields.h"
#include "formats/zarr/metadata.h"

namespace patchfeed::zarr {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxDocumentBytes = 16 * kMiB;
constexpr int kMaxNesting = 64;

// Python writes NaN and Infinity bare, which is not JSON, so this quotes them. It also bounds the nesting.
std::string strict_json(std::string_view text, const std::string& path) {
  std::string strict;
  int depth = 0;
  while (!text.empty()) {
    size_t length = 1;
    if (text[0] == '"') {
      while (length < text.size() && text[length] != '"') length += text[length] == '\\' ? 2 : 1;
      length = std::min(length + 1, text.size());
    }
    bool bare = false;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (text[0] != word[0] || !text.starts_with(word)) continue;
      length = word.size();
      bare = true;
    }
    if (text[0] == '[' || text[0] == '{') ++depth;
    if (text[0] == ']' || text[0] == '}') --depth;
    if (depth > kMaxNesting) fail(ErrorCode::kData, "{}: nests more than {} deep; write it again", path, kMaxNesting);
    strict.append(bare ? "\"" : "").append(text.substr(0, length)).append(bare ? "\"" : "");
    text.remove_prefix(length);
  }
  return strict;
}

// Where attributes are kept differs between Zarr's versions, and between OME's.
Json ome_attributes_in(Storage& storage, const fs::path& folder) {
  const Document v3 = read_document(storage, folder / "zarr.json");
  const Document v2 = v3.file ? Document() : read_document(storage, folder / ".zattrs");
  const Json& attributes = v3.file ? member(v3.json, "attributes") : v2.json;
  const Json& ome = member(attributes, "ome");
  return ome.is_object() ? ome : attributes;
}

void apply_scales(const Json& owner, ArrayInfo& info) {
  const Json& transforms = member(owner, "coordinateTransformations");
  for (size_t i = 0; !item(transforms, i).is_null(); ++i) {
    const Json& scale = member(item(transforms, i), "scale");
    if (!scale.is_array() || std::ssize(scale) != info.shape.rank()) continue;
    info.spacing.resize(scale.size(), 1);
    for (size_t axis = 0; axis < scale.size(); ++axis) {
      info.spacing[axis] = scale[axis].is_number() ? spacing_from(info.spacing[axis] * scale[axis].get<double>()) : 0;
    }
  }
}

void apply_image(const Json& image, const Json& level, ArrayInfo& info) {
  const Json& axes = member(image, "axes");
  // Before version 0.3 there were always five axes: t, c, z, y, x. In 0.3 they are only names.
  if (axes.is_null() && info.shape.rank() == 5) info.channel_axis = 1;
  for (int axis = 0; axis < info.shape.rank(); ++axis) {
    const Json& entry = item(axes, axis);
    if (text_of(entry) == "c" || text_of(member(entry, "type")) == "channel") info.channel_axis = axis;
  }
  apply_scales(level, info);
  apply_scales(image, info);
  if (info.channel_axis && !info.spacing.empty()) info.spacing[*info.channel_axis] = 0;
}

bool apply_multiscales(const Json& images, const fs::path& path, ArrayInfo& info) {
  for (size_t i = 0; !item(images, i).is_null(); ++i) {
    const Json& levels = member(item(images, i), "datasets");
    for (size_t j = 0; !item(levels, j).is_null(); ++j) {
      if (fs::path(text_of(member(item(levels, j), "path"))).lexically_normal() != path) continue;
      apply_image(item(images, i), item(levels, j), info);
      return true;
    }
  }
  return false;
}

}  // namespace

Document read_document(Storage& storage, const std::string& path) {
  Document document{storage.files.open_if_present(path)};
  if (!document.file) return document;
  if (document.file->size() > kMaxDocumentBytes) {
    fail(ErrorCode::kData, "{}: exceeds the limit of {} for Zarr metadata; move large attributes into arrays", path,
         bytes_text(kMaxDocumentBytes));
  }
  document.json = Json::parse(strict_json(document.file->read_text(0, kMaxDocumentBytes), path), nullptr, false);
  if (!document.json.is_object()) fail(ErrorCode::kData, "{}: not a JSON object; copy or write it again", path);
  return document;
}

const Json& member(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

const Json& item(const Json& array, size_t index) {
  static const Json null;
  return array.is_array() && index < array.size() ? array[index] : null;
}

std::string_view text_of(const Json& value) {
  return value.is_string() ? std::string_view(value.get_ref<const std::string&>()) : "";
}

void apply_ome(Storage& storage, const std::string& folder, ArrayInfo& info) {
  constexpr int kMaxLevelsUp = 2;
  const fs::path array = (fs::absolute(folder) / "").lexically_normal().parent_path();
  fs::path group = array;
  for (int up = 0; up < kMaxLevelsUp; ++up) {
    group = group.parent_path();
    try {
      const Json ome = ome_attributes_in(storage, group);
      if (!apply_multiscales(member(ome, "multiscales"), array.lexically_relative(group), info)) continue;
      info.is_label = ome.contains("image-label");
      return;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kAccess) throw;
      return;  // the array itself may be the root
    }
  }
}

Node node_in(Storage& storage, const std::string& folder) {
  if (const Document v3 = read_document(storage, folder + "/zarr.json"); v3.file) {
    return text_of(member(v3.json, "node_type")) == "group" ? Node::kGroup : Node::kArray;
  }
  if (storage.files.open_if_present(folder + "/.zarray")) return Node::kArray;
  return storage.files.open_if_present(folder + "/.zgroup") ? Node::kGroup : Node::kNone;
}

std::optional<std::string> first_level(Storage& storage, const std::string& folder) {
  const Json ome = ome_attributes_in(storage, folder);
  const Json& images = member(ome, "multiscales");
  const std::string_view path = text_of(member(item(member(item(images, 0), "datasets"), 0), "path"));
  return path.empty() || path.find('\0') != std::string_view::npos ? std::nullopt : std::optional<std::string>(path);
}

}  // namespace patchfeed::zarr
