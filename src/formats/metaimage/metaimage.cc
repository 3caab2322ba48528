#include <algorithm>

#include "base/error.h"
#include "formats/gzip.h"
#include "formats/place.h"
#include "formats/text_fields.h"
#include "formats/text_header.h"

namespace patchfeed {
namespace {

// It has no signature, but starts with lines of "Key = value", and one of these keys comes early.
bool matches(const Probe& probe) {
  for (const std::string_view line : split(probe.head, '\n')) {
    const size_t equals = line.find('=');
    if (equals == std::string_view::npos && !trim(line).empty()) return false;
    const std::string_view key = trim(line.substr(0, equals));
    if (key == "ObjectType" || key == "NDims") return true;
  }
  return false;
}

// The data file's name is always last.
void read_fields(TextHeader& header) {
  while (header.text({"elementdatafile"}).empty()) {
    const std::optional<std::string> line = header.next_line();
    if (!line) header.fail_header("has no ElementDataFile");
    const size_t equals = line->find('=');
    if (equals != std::string::npos) header.set(line->substr(0, equals), line->substr(equals + 1));
  }
}

bool is_true(std::string_view value) { return value.find_first_of("Tt1") == 0; }

DType dtype_of(const TextHeader& header) {
  // MetaIO's long has 32 bits on every machine.
  constexpr std::array<std::pair<std::string_view, DType>, 12> kNames{{{"MET_CHAR", DType::kInt8},
                                                                       {"MET_UCHAR", DType::kUInt8},
                                                                       {"MET_SHORT", DType::kInt16},
                                                                       {"MET_USHORT", DType::kUInt16},
                                                                       {"MET_INT", DType::kInt32},
                                                                       {"MET_UINT", DType::kUInt32},
                                                                       {"MET_LONG", DType::kInt32},
                                                                       {"MET_ULONG", DType::kUInt32},
                                                                       {"MET_LONG_LONG", DType::kInt64},
                                                                       {"MET_ULONG_LONG", DType::kUInt64},
                                                                       {"MET_FLOAT", DType::kFloat32},
                                                                       {"MET_DOUBLE", DType::kFloat64}}};
  std::string_view type = header.text({"elementtype"});
  type = type.substr(0, type.find("_ARRAY"));
  for (const auto& [name, dtype] : kNames) {
    if (name == type) return dtype;
  }
  header.fail_header(fmt::format("has the unsupported ElementType '{}'", type.substr(0, 32)));
}

// As ITK reads it: the world is LPS, and AnatomicalOrientation is ignored.
void read_geometry(const TextHeader& header, ArrayInfo& info) {
  const auto rank = static_cast<size_t>(info.shape.rank());
  std::vector<double> spacing = header.numbers(header.text({"elementspacing", "elementsize"}), rank);
  const std::vector<double> matrix =
      header.numbers(header.text({"transformmatrix", "rotation", "orientation"}), rank * rank);
  std::ranges::transform(spacing.rbegin(), spacing.rend(), std::back_inserter(info.spacing), spacing_from);
  spacing.resize(rank, 1);
  std::vector<std::vector<double>> steps(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    for (size_t row = 0; row < rank; ++row) {
      steps[axis].push_back(spacing[axis] *
                            (matrix.empty() ? static_cast<double>(row == axis) : matrix[axis * rank + row]));
    }
  }
  set_affine(header, steps, header.numbers(header.text({"origin", "offset", "position"}), rank), {-1, -1, 1}, info);
}

DenseData part_in(const TextHeader& header, const std::shared_ptr<const File>& file, int64_t start, int64_t bytes) {
  const int64_t header_size = header.integer("headersize", 0);
  DenseData part{.file = file, .stream_start = header_size > 0 ? header_size : start, .bytes = bytes};
  if (const std::string_view binary = header.text({"binarydata"}); !binary.empty() && !is_true(binary)) {
    part.packing = Packing::kText;
  } else if (is_true(header.text({"compresseddata"}))) {
    const int64_t packed_size = header.integer("compresseddatasize", 0);
    if (header_size < 0 && packed_size > 0) part.stream_start = std::max(start, file->size() - packed_size);
    part.packing = looks_gzipped(file->read_text(part.stream_start, 2)) ? Packing::kGzip : Packing::kZlib;
  } else if (header_size < 0) {
    part.offset = DenseData::kAtEnd;
  }
  return part;
}

std::unique_ptr<Volume> open_metaimage(const Probe& probe) {
  TextHeader header(probe, "MetaImage");
  read_fields(header);
  ArrayInfo info{.format = "MetaImage", .shape = header.shape("ndims", "dimsize"), .encoding = {dtype_of(header)}};
  read_geometry(header, info);
  if (const int64_t channels = header.integer("elementnumberofchannels", 1); channels != 1) {
    info.channel_axis = info.shape.rank();
    add_axis(info.shape, channels, probe.name.file);
    if (!info.spacing.empty()) info.spacing.push_back(0);
  }
  name_image_axes(info);

  DenseArray array{.header = probe.file};
  if (lowercase(header.text({"elementdatafile"})) == "local") {
    array.parts.push_back(part_in(header, probe.file, header.position(), header.bytes_in_each(info, 1)));
  } else {
    const std::vector<std::string> names = header.data_file_names(header.text({"elementdatafile"}));
    const int64_t bytes = header.bytes_in_each(info, names.size());
    for (const std::string& name : names) array.parts.push_back(part_in(header, probe.open_beside(name), 0, bytes));
  }
  info.encoding.swapped = array.parts[0].packing != Packing::kText && size_of(info.encoding.dtype) > 1 &&
                          is_true(header.text({"binarydatabyteordermsb", "elementbyteordermsb"}));
  return make_dense_volume(probe.storage, probe.name.file, info, std::move(array));
}

}  // namespace

const Format kMetaImageFormat{"MetaImage", matches, open_metaimage};

}  // namespace patchfeed
