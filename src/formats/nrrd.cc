#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "formats/text_fields.h"
#include "formats/text_header.h"

namespace patchfeed {
namespace {

bool is_among(std::string_view word, std::string_view choices) {
  const std::vector<std::string_view> items = split(choices, '|');
  return std::ranges::find(items, word) != items.end();
}

void read_fields(TextHeader& header) {
  header.next_line();  // the signature
  for (auto line = header.next_line(); line && !line->empty(); line = header.next_line()) {
    const size_t colon = line->find(':');
    if (line->starts_with('#') || trim(*line).empty()) continue;
    if (colon == std::string::npos) header.fail_header("has a line that is no field, or no empty line before the data");
    if (line->compare(colon, 2, ":=") == 0) {
      // Of a writer's own keys, only 3D Slicer's mark of a segmentation matters.
      if (line->starts_with("Segment0_") || line->starts_with("Segmentation_")) header.set("segmentation", "yes");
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

std::optional<std::array<double, 3>> signs_of_space(const TextHeader& header) {
  const std::string space = lowercase(header.text({"space"}));
  if (space.starts_with("right-anterior-superior") || space.starts_with("ras")) return {{1, 1, 1}};
  if (space.starts_with("left-anterior-superior") || space.starts_with("las")) return {{-1, 1, 1}};
  if (space.starts_with("left-posterior-superior") || space.starts_with("lps")) return {{-1, -1, 1}};
  return std::nullopt;
}

void read_geometry(const TextHeader& header, ArrayInfo& info) {
  const auto rank = static_cast<size_t>(info.shape.rank());
  const std::vector<double> spacings = header.numbers(header.text({"spacings"}), rank);
  std::vector<std::vector<double>> directions = directions_of(header);
  if (!directions.empty() && directions.size() != rank) header.fail_header("has no space direction for each axis");
  const std::string kinds_text = lowercase(header.text({"kinds"}));
  const std::vector<std::string_view> kinds = words(kinds_text);
  if (!spacings.empty() || !directions.empty()) info.spacing.assign(rank, 0);
  for (size_t i = 0; i < rank; ++i) {
    const size_t axis = rank - 1 - i;
    if (!spacings.empty()) info.spacing[axis] = spacing_from(spacings[i]);
    if (!directions.empty() && !directions[i].empty()) {
      const std::vector<double>& step = directions[i];
      info.spacing[axis] = spacing_from(std::sqrt(std::inner_product(step.begin(), step.end(), step.begin(), 0.0)));
    }
    const bool has_kind = i < kinds.size() && !is_among(kinds[i], "???|none");
    const bool channel =
        has_kind ? !is_among(kinds[i], "domain|space|time") : !directions.empty() && directions[i].empty();
    if (channel && !info.channel_axis) info.channel_axis = static_cast<int>(axis);
  }
  std::erase(directions, std::vector<double>());
  if (const auto signs = signs_of_space(header); signs && !directions.empty()) {
    info.affine = affine_from(directions, header.numbers(header.text({"spaceorigin"}), directions[0].size()), *signs);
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
  info.is_label = !header.text({"segmentation"}).empty();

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
