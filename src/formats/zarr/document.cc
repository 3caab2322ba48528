#include "formats/zarr/document.h"

#include <filesystem>

#include "base/error.h"
#include "formats/text_fields.h"
#include "formats/zarr/complete.h"
#include "formats/zarr/metadata.h"

namespace patchfeed::zarr {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxDocumentBytes = 16 * kMiB;
constexpr int kMaxNesting = 64;
// What a byte of JSON can take as a parsed value, at most.
constexpr int64_t kBytesForAParsedByte = 48;

[[noreturn]] void fail_no_object(const std::string& path) {
  fail(ErrorCode::kData, "{}: not a JSON object; copy or write it again", path);
}

// What an object's members are, as far as that decides which are read.
enum class Scope { kOther, kRoot, kAttributes };

bool is_read(Scope scope, std::string_view key) {
  if (scope == Scope::kRoot) return key != "consolidated_metadata";
  return scope != Scope::kAttributes || key == "ome" || key == "multiscales" || key == "image-label" ||
         key == kCompleteAttribute;
}

// Cuts a document down to the members that are read, before a parser spends memory on the others. Python writes NaN
// and Infinity bare, which is not JSON, so it quotes them.
class Pruner {
 public:
  Pruner(std::string_view text, const std::string& path, HeaderMemory& memory)
      : rest_(text), path_(path), memory_(memory) {}

  std::string prune(Scope scope) {
    if (rest_.starts_with("\xef\xbb\xbf")) rest_.remove_prefix(3);  // a byte order mark
    value(scope, true, 0);
    if (!peek().empty() && rest_[0] != '\0') fail_malformed();
    return std::move(kept_);
  }

 private:
  static bool is_space(char letter) { return letter == ' ' || letter == '\n' || letter == '\t' || letter == '\r'; }
  static bool is_mark(char letter) {
    return letter == ',' || letter == ':' || letter == '[' || letter == ']' || letter == '{' || letter == '}';
  }

  // Empty at the end.
  std::string_view peek() {
    while (!rest_.empty() && is_space(rest_[0])) rest_.remove_prefix(1);
    return rest_.substr(0, 1);
  }

  [[nodiscard]] size_t string_end(size_t start) const {
    size_t at = start + 1;
    while (at < rest_.size() && rest_[at] != '"') at += rest_[at] == '\\' ? 2 : 1;
    return std::min(at + 1, rest_.size());
  }

  std::string_view token() {
    if (peek().empty()) fail_malformed();
    size_t length = 1;
    if (rest_[0] == '"') {
      length = string_end(0);
    } else if (!is_mark(rest_[0])) {
      while (length < rest_.size() && !is_mark(rest_[length]) && !is_space(rest_[length])) ++length;
    }
    return std::exchange(rest_, rest_.substr(length)).substr(0, length);
  }

  void keep(std::string_view text) {
    // A string's letters are copied a few times, and are no values of their own.
    memory_.add(text.starts_with('"') ? 128 + 6 * std::ssize(text) : kBytesForAParsedByte * std::ssize(text));
    kept_ += text;
  }

  void value(Scope scope, bool kept, int depth) {
    const std::string_view first = token();
    if (first == "{" || first == "[")
      return kept ? container(first == "{", scope, depth + 1) : skip_container(depth + 1);
    if (is_mark(first[0])) fail_malformed();
    if (!kept) return;
    first == "NaN" || first == "Infinity" || first == "-Infinity" ? keep(fmt::format("\"{}\"", first)) : keep(first);
  }

  void check_depth(int depth) const {
    if (depth > kMaxNesting) fail(ErrorCode::kData, "{}: nests more than {} deep; write it again", path_, kMaxNesting);
  }

  // It looks only for the end.
  void skip_container(int depth) {
    size_t at = 0;
    for (int open = 1; open > 0; ++at) {
      if (at >= rest_.size()) fail_malformed();
      const char letter = rest_[at];
      if (letter == '"') at = string_end(at) - 1;
      if (letter == '[' || letter == '{') check_depth(depth + open++);
      if (letter == ']' || letter == '}') --open;
    }
    rest_.remove_prefix(at);
  }

  void container(bool is_object, Scope scope, int depth) {
    check_depth(depth);
    const std::string_view end = is_object ? "}" : "]";
    keep(is_object ? "{" : "[");
    bool any_kept = false;
    for (std::string_view mark = peek() == end ? token() : ","; mark != end; mark = token()) {
      if (mark != ",") fail_malformed();
      const std::string_view quoted = is_object ? token() : "";
      if (is_object && (quoted.size() < 2 || quoted[0] != '"' || token() != ":")) fail_malformed();
      const std::string_view key = is_object ? quoted.substr(1, quoted.size() - 2) : "";
      const bool is_kept = !is_object || is_read(scope, key);
      if (is_kept && std::exchange(any_kept, true)) keep(",");
      if (is_kept && is_object) {
        keep(quoted);
        keep(":");
      }
      member_value(scope, key, is_kept, depth);
    }
    keep(end);
  }

  void member_value(Scope scope, std::string_view key, bool kept, int depth) {
    // It lists every object's colour and properties, and only its presence matters.
    if (kept && scope == Scope::kAttributes && key == "image-label") {
      keep("null");
      kept = false;
    }
    const bool has_attributes =
        (scope == Scope::kRoot && key == "attributes") || (scope == Scope::kAttributes && key == "ome");
    value(has_attributes ? Scope::kAttributes : Scope::kOther, kept, depth);
  }

  [[noreturn]] void fail_malformed() const { fail_no_object(path_); }

  std::string_view rest_;
  const std::string& path_;
  HeaderMemory& memory_;
  std::string kept_;
};

// Where attributes are kept differs between Zarr's versions, and between OME's.
Document ome_attributes_in(Storage& storage, const fs::path& folder) {
  Document v3 = read_document(storage, folder / "zarr.json");
  const bool is_v3 = v3.file != nullptr;
  Document document = is_v3 ? std::move(v3) : read_document(storage, folder / ".zattrs");
  if (is_v3) document.json = Json(std::move(document.json["attributes"]));
  if (member(document.json, "ome").is_object()) document.json = Json(std::move(document.json["ome"]));
  return document;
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
  Document document{storage.files.open_if_present(path), {storage.budget, path}};
  if (!document.file) return document;
  if (document.file->size() > kMaxDocumentBytes) {
    fail(ErrorCode::kData, "{}: exceeds the limit of {} for Zarr metadata; move large attributes into arrays", path,
         bytes_text(kMaxDocumentBytes));
  }
  document.memory.add(document.file->size());
  const std::string text = document.file->read_text(0, kMaxDocumentBytes);
  const Scope scope = path.ends_with(".zattrs") ? Scope::kAttributes : Scope::kRoot;
  document.json = Json::parse(Pruner(text, path, document.memory).prune(scope), nullptr, false);
  if (!document.json.is_object()) fail_no_object(path);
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
      const Document document = ome_attributes_in(storage, group);
      const Json& ome = document.json;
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
  const Document ome = ome_attributes_in(storage, folder);
  const Json& images = member(ome.json, "multiscales");
  const std::string_view path = text_of(member(item(member(item(images, 0), "datasets"), 0), "path"));
  return path.empty() || path.find('\0') != std::string_view::npos ? std::nullopt : std::optional<std::string>(path);
}

}  // namespace patchfeed::zarr
