#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "formats/place.h"
#include "formats/text_fields.h"
#include "formats/text_header.h"

namespace patchfeed {
namespace {

bool is_among(std::string_view word, std::string_view choices) {
  const std::vector<std::string_view> items = split(choices, '|');
  return std::ranges::find(items, word) != items.end();
}

// Of the keys that writers add, only those of 3D Slicer's segments and patchfeed's frame matter.
bool is_own_key(std::string_view key) {
  return key == "patchfeed_frame" ||
         (key.starts_with("Segment") && is_among(key.substr(key.find('_') + 1), "ID|Name|Layer|LabelValue"));
}

void read_fields(TextHeader& header) {
  header.next_line();  // the signature
  for (auto line = header.next_line(); line && !line->empty(); line = header.next_line()) {
    const size_t colon = line->find(':');
    if (line->starts_with('#') || trim(*line).empty()) continue;
    if (colon == std::string::npos) header.fail_header("has a line that is no field, or no empty line before the data");
    if (line->compare(colon, 2, ":=") == 0) {
      if (line->starts_with("Segment0_") || line->starts_with("Segmentation_")) header.set("segmentation", "yes");
      if (is_own_key(line->substr(0, colon))) header.set(line->substr(0, colon), line->substr(colon + 2));
      continue;
    }
    header.set(line->substr(0, colon), line->substr(colon + 1));
    if (header.text({"datafile"}).starts_with("LIST ") || header.text({"datafile"}) == "LIST") return;
  }
}

DType dtype_of(const TextHeader& header) {
  constexpr std::array<std::pair<DType, std::string_view>, 10> kNames{{
      {DType::kInt8, "signed char|int8|int8_t"},
      {DType::kUInt8, "uchar|unsigned char|uint8|uint8_t"},
      {DType::kInt16, "short|short int|signed short|signed short int|int16|int16_t"},
      {DType::kUInt16, "ushort|unsigned short|unsigned short int|uint16|uint16_t"},
      {DType::kInt32, "int|signed int|int32|int32_t"},
      {DType::kUInt32, "uint|unsigned int|uint32|uint32_t"},
      {DType::kInt64, "longlong|long long|long long int|signed long long|signed long long int|int64|int64_t"},
      {DType::kUInt64, "ulonglong|unsigned long long|unsigned long long int|uint64|uint64_t"},
      {DType::kFloat32, "float"},
      {DType::kFloat64, "double"},
  }};
  const std::string type = lowercase(header.text({"type"}));
  for (const auto& [dtype, names] : kNames) {
    if (is_among(type, names)) return dtype;
  }
  header.fail_header(fmt::format("has the unsupported type '{}'", type.substr(0, 32)));
}

Packing packing_of(const TextHeader& header) {
  const std::string encoding = lowercase(header.text({"encoding"}));
  if (encoding == "raw") return Packing::kNone;
  if (encoding == "hex") return Packing::kHex;
  if (is_among(encoding, "gzip|gz")) return Packing::kGzip;
  if (is_among(encoding, "bzip2|bz2")) return Packing::kBzip2;
  if (is_among(encoding, "ascii|text|txt")) return Packing::kText;
  header.fail_header(fmt::format("has the unsupported encoding '{}'", encoding.substr(0, 32)));
}

// One vector for each axis, fastest first; an empty one for "none".
std::vector<std::vector<double>> directions_of(const TextHeader& header) {
  std::vector<std::vector<double>> directions;
  for (std::string_view rest = header.text({"spacedirections"}); !rest.empty(); rest = trim(rest)) {
    const bool none = rest.starts_with("none");
    const size_t end = none ? 3 : rest.find(')');
    if (end == std::string_view::npos) header.fail_header("has malformed space directions");
    const std::string_view vector = none ? "" : rest.substr(0, end);
    directions.push_back(header.numbers(vector, split(vector, ',').size()));
    if (std::ranges::any_of(directions.back(), [](double step) { return std::isnan(step); })) directions.back().clear();
    rest.remove_prefix(end + 1);
  }
  return directions;
}

// ITK takes any other space for its own LPS, and names none where it writes two or four axes.
std::array<double, 3> signs_of_space(const TextHeader& header) {
  const std::string space = lowercase(header.text({"space"}));
  if (space.starts_with("right-anterior-superior") || space.starts_with("ras")) return {1, 1, 1};
  if (space.starts_with("left-anterior-superior") || space.starts_with("las")) return {-1, 1, 1};
  return {-1, -1, 1};
}

// Of a field such as `units: "mm" "" "mm"`.
std::vector<std::string_view> quoted_in(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, '"');
  std::vector<std::string_view> items;
  for (size_t i = 1; i + 1 < parts.size(); i += 2) items.push_back(parts[i]);
  return parts.size() == 1 ? words(text) : items;
}

// `directions` are fastest first, as the header's lists are.
void read_axes(const TextHeader& header, const std::vector<std::vector<double>>& directions, ArrayInfo& info) {
  const auto rank = static_cast<size_t>(info.shape.rank());
  const std::string kinds_text = lowercase(header.text({"kinds"}));
  std::vector<std::string_view> kinds = words(kinds_text);
  std::vector<std::string_view> labels = quoted_in(header.text({"labels"}));
  kinds.resize(rank, "none");
  labels.resize(rank);
  info.axes.resize(rank);
  for (size_t i = 0; i < rank; ++i) {
    const size_t axis = rank - 1 - i;
    const bool is_placed = directions.empty() || !directions[i].empty();
    if (kinds[i] == "time" || axis_named(labels[i]).kind == AxisKind::kTime) {
      info.axes[axis] = axis_named("t");
    } else if (is_among(kinds[i], "???|none") ? !is_placed : !is_among(kinds[i], "domain|space")) {
      info.axes[axis] = axis_named("c");
      if (!info.channel_axis) info.channel_axis = static_cast<int>(axis);
    }
  }
  // A bare array, as pynrrd writes by default, does not say that its axes are space.
  if (!directions.empty() || !kinds_text.empty()) return name_image_axes(info);
  set_axes(info, std::exchange(info.axes, {}));
}

void read_geometry(const TextHeader& header, ArrayInfo& info) {
  const auto rank = static_cast<size_t>(info.shape.rank());
  const std::vector<double> spacings = header.numbers(header.text({"spacings"}), rank);
  const std::vector<std::vector<double>> directions = directions_of(header);
  if (!directions.empty() && directions.size() != rank) header.fail_header("has no space direction for each axis");
  read_axes(header, directions, info);
  if (directions.empty()) {
    if (spacings.empty()) return;
    std::vector<std::string_view> units = quoted_in(header.text({"units"}));
    units.resize(rank);
    std::vector<AxisPlace> places;
    for (size_t i = rank; i-- > 0;) places.push_back({.step = spacing_from(spacings[i]), .unit = unit_named(units[i])});
    return set_spacing(info, places);
  }
  for (size_t i = rank; i-- > 0;) {
    const std::vector<double>& step = directions[i];
    const double length = std::sqrt(std::inner_product(step.begin(), step.end(), step.begin(), 0.0));
    info.spacing.push_back(spacing_from(step.empty() && !spacings.empty() ? spacings[i] : length));
  }
  const std::vector<std::string_view> units = quoted_in(header.text({"spaceunits"}));
  if (!units.empty()) info.unit = unit_named(units[0]);
  std::vector<std::vector<double>> steps;
  for (const int axis : info.placed_axes()) steps.push_back(directions[rank - 1 - axis]);
  if (steps.empty() || std::ranges::count(steps, std::vector<double>()) > 0) return;
  set_affine(header, steps, header.numbers(header.text({"spaceorigin"}), steps[0].size()), signs_of_space(header),
             info);
}

// Before Slicer 4.11 each segment had a layer of its own, with the value 1.
void read_segments(const TextHeader& header, ArrayInfo& info) {
  info.is_label = info.is_cropped = !header.text({"segmentation"}).empty();
  for (int64_t number = 0;; ++number) {
    const auto key = [&](const char* field) { return fmt::format("segment{}_{}", number, field); };
    const std::string_view name = header.text({key("name").c_str(), key("id").c_str()});
    if (name.empty()) break;
    const int64_t layer = header.integer(key("layer").c_str(), info.channel_axis ? number : 0);
    info.segments.push_back({std::string(name), layer, header.integer(key("labelvalue").c_str(), 1)});
    if (layer < 0 || layer >= (info.channel_axis ? info.shape[*info.channel_axis] : 1)) {
      header.fail_header(fmt::format("puts segment {} in a layer that the array lacks", number));
    }
    if (!info.channel_axis) info.class_names.emplace(info.segments.back().value, name);
  }
}

int64_t skip_lines(const TextHeader& header, const File& file, int64_t start) {
  const int64_t count = header.integer("lineskip", 0);
  if (count == 0) return start;
  const std::string text = file.read_text(start, TextHeader::kMaxBytes);
  size_t position = 0;
  for (int64_t line = 0; line < count; ++line) {
    position = text.find('\n', position) + 1;
    if (position == 0) header.fail_header("skips more lines than the data's first 1 MiB has");
  }
  return start + static_cast<int64_t>(position);
}

std::unique_ptr<Volume> open_nrrd(const Probe& probe) {
  TextHeader header(probe, "NRRD");
  read_fields(header);
  ArrayInfo info{.format = "NRRD", .shape = header.shape("dimension", "sizes"), .encoding = {dtype_of(header)}};
  const Packing packing = packing_of(header);
  if (size_of(info.encoding.dtype) > 1 && packing != Packing::kText) {
    const std::string endian = lowercase(header.text({"endian"}));
    if (endian != "little" && endian != "big") header.fail_header("has no 'endian'");
    info.encoding.swapped = endian == "big";
  }
  read_geometry(header, info);
  read_segments(header, info);

  DenseArray array{.header = probe.file};
  const int64_t byte_skip = header.integer("byteskip", 0);
  const auto add_part = [&](const std::shared_ptr<const File>& file, int64_t start, int64_t bytes) {
    // Bytes are skipped after decompression, but before text is parsed.
    const bool text = packing == Packing::kText || packing == Packing::kHex;
    if (text && byte_skip < 0) header.fail_header("has a byte skip of -1 with a text encoding");
    array.parts.push_back({.file = file,
                           .offset = text ? 0 : byte_skip,
                           .packing = packing,
                           .stream_start = skip_lines(header, *file, start) + (text ? byte_skip : 0),
                           .bytes = bytes});
  };
  if (header.text({"datafile"}).empty()) {
    add_part(probe.file, header.position(), header.bytes_in_each(info, 1));
  } else {
    const std::vector<std::string> names = header.data_file_names(header.text({"datafile"}));
    const int64_t bytes = header.bytes_in_each(info, names.size());
    for (const std::string& name : names) add_part(probe.open_beside(name), 0, bytes);
  }
  return make_dense_volume(probe.storage, probe.name.file, info, std::move(array));
}

}  // namespace

const Format kNrrdFormat{"NRRD", [](const Probe& probe) { return probe.head.starts_with("NRRD00"); }, open_nrrd};

}  // namespace patchfeed
