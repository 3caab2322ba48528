#include "formats/zarr/document.h"

#include <algorithm>

#include "base/error.h"
#include "base/url.h"
#include "formats/gzip.h"
#include "formats/header_fields.h"
#include "formats/text_fields.h"
#include "formats/zarr/complete.h"
#include "store/remote/signing.h"

namespace patchfeed::zarr {
namespace {

constexpr int64_t kMaxDocumentBytes = 16 * kMiB;
constexpr int kMaxNesting = 64;
// What a byte of JSON can take as a parsed value, at most.
constexpr int64_t kBytesForAParsedByte = 48;

[[noreturn]] void fail_no_object(const std::string& path) {
  fail(ErrorCode::kData, "{}: not a JSON object; copy or write it again", path);
}

// What an object's members are, as far as that decides which are read.
enum class Scope { kOther, kRoot, kAttributes };

// The attributes that some convention gives a meaning, and those that describe an N5 array. A user's own of such a
// name may be large, and is then passed over too.
constexpr int64_t kMaxAttributeBytes = 32 * kKiB;
constexpr std::string_view kShortAttributes =
    " image-label bioformats2raw.layout _ARRAY_DIMENSIONS _FillValue _Unsigned missing_value scale_factor add_offset"
    " flag_values flag_meanings units unit standard_name axis positive grid_mapping grid_mapping_name crs_wkt"
    " spatial_ref epsg_code GeoTransform standard_parallel longitude_of_central_meridian longitude_of_projection_origin"
    " latitude_of_projection_origin straight_vertical_longitude_from_pole scale_factor_at_central_meridian"
    " scale_factor_at_projection_origin false_easting false_northing grid_north_pole_latitude grid_north_pole_longitude"
    " perspective_point_height axistags axis_names axes transform resolution voxel_size offset element_size_um"
    " pixelResolution frame crs spacing affine n5 dimensions blockSize dataType compression compressionType"
    " downsamplingFactors isLabelMultiset ";

bool is_short_attribute(std::string_view key) {
  return kShortAttributes.find(fmt::format(" {} ", key)) != std::string_view::npos;
}

bool is_read(Scope scope, std::string_view key) {
  if (scope == Scope::kRoot) return key != "consolidated_metadata";
  return scope != Scope::kAttributes || key == "ome" || key == "multiscales" || key == kCompleteAttribute ||
         is_short_attribute(key);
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
    if (kept && scope == Scope::kAttributes && is_short_attribute(key)) {
      const std::string_view start = rest_;
      value(Scope::kOther, false, depth);
      if (std::ssize(start) - std::ssize(rest_) > kMaxAttributeBytes) return keep("null");
      rest_ = start;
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

std::string text_in(const Member& member, const std::string& path, HeaderMemory& memory) {
  const Extent& bytes = member.bytes;
  // A bucket may hold a document under Content-Encoding: gzip, whose last four bytes give its size.
  const bool is_gzipped =
      !member.is_deflated && bytes.size > 4 && looks_gzipped(bytes.file->read_text(bytes.offset, 2));
  int64_t size = member.is_deflated ? member.size : bytes.size;
  if (is_gzipped) size = HeaderFields(bytes.file->read_text(bytes.offset + bytes.size - 4, 4), false).get<uint32_t>(0);
  if (size > kMaxDocumentBytes) {
    fail(ErrorCode::kData, "{}: exceeds the limit of {} for Zarr metadata; move large attributes into arrays", path,
         bytes_text(kMaxDocumentBytes));
  }
  memory.add(size);
  if (!member.is_deflated && !is_gzipped) return bytes.file->read_text(bytes.offset, size);
  std::string text(size, '\0');
  const Packing packing = is_gzipped ? Packing::kGzip : Packing::kDeflate;
  text.resize(make_unpacker(packing, bytes)->read(std::as_writable_bytes(std::span(text))));
  return text;
}

// xarray writes a float's _FillValue into Zarr v3 as the base64 of a double.
std::optional<long double> number_in_base64(std::string_view text) {
  const std::optional<std::string> bytes = text.size() == 12 ? remote::from_base64(text) : std::nullopt;
  if (!bytes || bytes->size() != sizeof(double)) return std::nullopt;
  return HeaderFields(*bytes, false).get<double>(0);
}

bool flatten(const Json& value, std::vector<long double>& numbers) {
  if (value.is_array()) return std::ranges::all_of(value, [&](const Json& one) { return flatten(one, numbers); });
  std::optional<long double> number = number_of(value);
  if (!number) number = number_in_base64(text_of(value));
  if (number) numbers.push_back(*number);
  return number.has_value();
}

}  // namespace

Document read_document(const Tree& tree, const std::string& path) {
  const std::optional<Member> found = tree.document(path);
  Document document{found ? found->bytes.file : nullptr, {tree.storage().budget, path}};
  if (!found) return document;
  const std::string text = text_in(*found, path, document.memory);
  const Scope scope =
      path.ends_with(".zattrs") || path.ends_with("attributes.json") ? Scope::kAttributes : Scope::kRoot;
  document.json = Json::parse(Pruner(text, path, document.memory).prune(scope), nullptr, false);
  if (!document.json.is_object()) fail_no_object(path);
  return document;
}

bool mentions(const Tree& tree, const std::string& path, std::string_view key) {
  if (!is_url(path) && tree.storage().files.look_at(path).status.kind != FileStatus::Kind::kFile) return false;
  const std::optional<Member> found = tree.document(path);
  if (!found || found->size > kMaxDocumentBytes) return false;
  HeaderMemory memory(tree.storage().budget, path);
  return text_in(*found, path, memory).find(fmt::format("\"{}\"", key)) != std::string::npos;
}

std::string attributes_path(const std::string& folder, Version version) {
  return folder + (version == Version::kV3 ? "/zarr.json" : "/.zattrs");
}

Document read_attributes(const Tree& tree, const std::string& folder, Version version) {
  Document document = read_document(tree, attributes_path(folder, version));
  if (document.file && version == Version::kV3) document.json = Json(std::move(document.json["attributes"]));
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

std::optional<long double> number_of(const Json& value) {
  if (value.is_number_unsigned()) return value.get<uint64_t>();
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_number()) return value.get<double>();
  if (const auto whole = parse_number<int64_t>(text_of(value))) return *whole;
  if (const auto whole = parse_number<uint64_t>(text_of(value))) return *whole;
  return parse_number<double>(text_of(value));
}

std::optional<Coords> sizes_of(const Json& value, int64_t least) {
  if (!value.is_array() || value.size() > kMaxRank) return std::nullopt;
  Coords sizes;
  for (const Json& size : value) {
    if (!size.is_number_integer() || size.get<int64_t>() < least || size.get<int64_t>() > kMaxCount)
      return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

const Json& JsonAttributes::at(const std::string& name) const {
  const Json* value = &document_.json;
  for (const std::string_view key : split(name, '/')) value = &member(*value, std::string(key).c_str());
  return *value;
}

std::vector<long double> JsonAttributes::numbers(const std::string& name) const {
  std::vector<long double> all;
  return flatten(at(name), all) ? all : std::vector<long double>();
}

std::vector<std::string> JsonAttributes::texts(const std::string& name) const {
  const Json& value = at(name);
  if (value.is_string()) return {value.get<std::string>()};
  std::vector<std::string> all;
  for (size_t i = 0; value.is_array() && i < value.size(); ++i) all.emplace_back(text_of(value[i]));
  return all;
}

}  // namespace patchfeed::zarr
