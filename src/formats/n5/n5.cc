#include <algorithm>

#include "base/error.h"
#include "base/number.h"
#include "base/url.h"
#include "formats/chunked_volume.h"
#include "formats/edge_chunk.h"
#include "formats/format.h"
#include "formats/header_fields.h"
#include "formats/place.h"
#include "formats/zarr/document.h"

// N5 lists axes fastest first, so an array's are reversed here, as zarr-python and z5py show them.
namespace patchfeed {
namespace n5 {
namespace {

using zarr::Document;
using zarr::Json;
using zarr::JsonAttributes;
using zarr::member;
using zarr::text_of;
using zarr::Tree;

constexpr int kMaxLevels = 32;

Document attributes_in(const Tree& tree, const std::string& folder) {
  return zarr::read_document(tree, folder + "/attributes.json");
}

bool is_dataset(const Json& attributes) {
  return attributes.contains("dimensions") && attributes.contains("blockSize");
}

Coords reversed(const Coords& sizes) {
  Coords result;
  for (int axis = sizes.rank() - 1; axis >= 0; --axis) result.push_back(sizes[axis]);
  return result;
}

ChunkNames names_of(const ArrayInfo& info) {
  Coords grid = info.shape;
  for (int axis = 0; axis < grid.rank(); ++axis) grid[axis] = ceil_div(grid[axis], info.chunk[axis]);
  const auto name_of = [grid](int64_t number) {
    std::string name;
    for (const Coords position = reversed(unravel(number, grid)); const int64_t index : position) {
      name += fmt::format("{}{}", name.empty() ? "" : "/", index);
    }
    return name;
  };
  return {grid.product(), name_of, grid.rank(), max_encoded_size(info.chunk.product() * size_of(info.encoding.dtype))};
}

class DatasetVolume final : public ChunkedVolume {
 public:
  DatasetVolume(const Tree& tree, const ArrayName& name, const ArrayInfo& info, std::shared_ptr<const File> document,
                std::vector<Codec> codecs)
      : ChunkedVolume(tree.storage(), name.text(), info,
                      Digest(document->version()).add(tree.real_path(name.file + name.inner)), {.own_files = true}),
        document_(std::move(document)),
        codecs_(std::move(codecs)),
        files_(tree.chunks(name.file + name.inner, document_, names_of(info))) {}

  [[nodiscard]] const Digest& version() const override { return files_->whole_version(Volume::version()); }

 private:
  [[nodiscard]] std::string chunk_name(const Coords& cell) const override {
    return "block " + names_of(info()).name_of(index_of(cell));
  }

  [[nodiscard]] std::optional<uint64_t> file_version(const Coords& cell) const override {
    return files_->version(index_of(cell));
  }

  [[nodiscard]] std::optional<StoredChunk> locate(const Coords& cell) const override {
    const std::optional<Member> file = files_->open(index_of(cell));
    return file ? std::optional(StoredChunk{file->bytes}) : std::nullopt;
  }

  // A block starts with its mode and its shape. At the array's edge that may be whole, or cut short.
  void decode(const Coords& cell, const StoredChunk& stored, std::span<std::byte> out) const override {
    const int rank = info().shape.rank();
    std::string header(4 + 4 * static_cast<size_t>(rank), '\0');
    if (stored.bytes.size < std::ssize(header)) throw ChunkFault("it is cut short");
    stored.bytes.file->read_planned(0, std::as_writable_bytes(std::span(header)));
    const HeaderFields fields(header, true);
    if (fields.get<uint16_t>(0) != 0) throw ChunkFault("it has a mode other than plain elements");
    const Coords needed = intersect(box_of(cell), Box::whole(info().shape)).size;
    Coords shape = needed;
    for (int axis = 0; axis < rank; ++axis) {
      shape[axis] = fields.get<uint32_t>(4, rank - 1 - axis);
      if (fields.get<uint16_t>(2) != rank || shape[axis] < needed[axis] || shape[axis] > info().chunk[axis]) {
        throw ChunkFault("its header gives another shape than the array calls for");
      }
    }
    const int64_t size = size_of(info().encoding.dtype);
    const Extent data{stored.bytes.file, std::ssize(header), stored.bytes.size - std::ssize(header)};
    decode_chunk(storage().blocks, codecs_, 0, data, out.first(shape.product() * size));
    pad_edge_chunk(out, shape, info().chunk, size);
  }

  void check_now_and_then() const override { document_->check_now_and_then(); }
  [[nodiscard]] int64_t decoder_bytes() const override { return decoding_bytes(codecs_, chunk_bytes()); }

  std::shared_ptr<const File> document_;
  std::vector<Codec> codecs_;
  std::shared_ptr<ChunkSource> files_;
};

std::vector<Codec> codecs_of(const Json& attributes, const std::string& name) {
  constexpr std::array<std::pair<std::string_view, CodecKind>, 5> kKinds{{{"gzip", CodecKind::kGzip},
                                                                          {"bzip2", CodecKind::kBzip2},
                                                                          {"xz", CodecKind::kXz},
                                                                          {"blosc", CodecKind::kBlosc},
                                                                          {"zstd", CodecKind::kZstd}}};
  const Json& compression = member(attributes, "compression");
  // Version 1 gives only the name.
  const std::string_view type =
      text_of(compression.is_null() ? member(attributes, "compressionType") : member(compression, "type"));
  if (type == "raw") return {};
  if (type == "gzip" && member(compression, "useZlib") == true) return {{CodecKind::kZlib}};
  for (const auto& [known, kind] : kKinds) {
    if (known == type) return {{kind}};
  }
  fail(ErrorCode::kData, "{}: the N5 compression '{}' is not supported; write it again with gzip, blosc or zstd", name,
       type.substr(0, 32));
}

// N in a pyramid's sN, or nothing.
std::optional<int> level_number(const std::string& folder) {
  const std::string last = folder.substr(folder.rfind('/') + 1);
  return last.starts_with('s') ? parse_number<uint8_t>(last.substr(1)) : std::nullopt;
}

// A level may leave the voxel's size to its group, and give only its factors.
void read_place(const Tree& tree, const std::string& folder, const JsonAttributes& own, ArrayInfo& info) {
  constexpr AxisOrder kOrder = AxisOrder::kFastestFirst;
  const std::vector<long double> factors = own.numbers("downsamplingFactors");
  read_axis_names(own, kOrder, info);
  read_voxel_size(own, kOrder, info, own.json().contains("resolution") ? std::vector<long double>() : factors);
  if (!info.spacing.empty() || !level_number(folder) || (factors.empty() && level_number(folder) != 0)) return;
  try {
    const JsonAttributes group(attributes_in(tree, normal_path(folder + "/..")));
    read_axis_names(group, kOrder, info);
    read_voxel_size(group, kOrder, info, factors);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kAccess) throw;  // the array itself may be one of the daemon's roots
  }
}

// By the two headers' places where they differ, else by the factors, else by the shapes.
Level level_between(const ArrayInfo& fine, const JsonAttributes& own, const ArrayInfo& coarse,
                    const JsonAttributes& other) {
  const auto rank = static_cast<size_t>(fine.shape.rank());
  Level level{{}, coarse.shape};
  if (fine.affine && coarse.affine && fine.unit == coarse.unit && fine.spacing != coarse.spacing) {
    level.scale.assign(rank, 1);
    level.offset.assign(rank, 0);
    const std::vector<int> placed = fine.placed_axes();
    for (size_t i = 0; i < 3 * placed.size(); ++i) {
      const auto& from = fine.affine->at(i % 3);
      const auto& to = coarse.affine->at(i % 3);
      if (from.at(i / 3) == 0) continue;
      level.scale[placed[i / 3]] = to.at(i / 3) / from.at(i / 3);
      level.offset[placed[i / 3]] = (to[3] - from[3]) / from.at(i / 3);
    }
    return level;
  }
  std::vector<long double> base = own.numbers("downsamplingFactors");
  const std::vector<long double> factors = other.numbers("downsamplingFactors");
  base.resize(rank, 1);
  for (size_t i = factors.size() == rank ? rank : 0; i-- > 0;)
    level.scale.push_back(static_cast<double>(factors[i] / base[i]));
  return level;
}

void read_levels(const Tree& tree, const ArrayName& name, const JsonAttributes& own, ArrayInfo& info) {
  const std::string folder = name.file + name.inner;
  const std::optional<int> first = level_number(folder);
  if (!first) return;
  const auto name_of = [&](int number) {
    ArrayName level = name;
    std::string& end = level.inner.empty() ? level.file : level.inner;
    end = fmt::format("{}s{}", end.substr(0, end.rfind('/') + 1), number);
    return level;
  };
  std::vector<std::string> documents;
  for (int number = *first + 1; number < kMaxLevels; ++number) {
    documents.push_back(name_of(number).file + name_of(number).inner + "/attributes.json");
  }
  tree.look_ahead(std::span(documents).first(std::min<size_t>(documents.size(), 12)));
  for (int number = *first + 1; number < kMaxLevels; ++number) {
    const ArrayName level_name = name_of(number);
    const std::string level_folder = level_name.file + level_name.inner;
    const JsonAttributes attributes(attributes_in(tree, level_folder));
    ArrayInfo coarse{.shape = reversed(zarr::sizes_of(member(attributes.json(), "dimensions"), 1).value_or(Coords()))};
    if (coarse.shape.rank() != info.shape.rank()) return;
    read_place(tree, level_folder, attributes, coarse);
    Level level = level_between(info, own, coarse, attributes);
    level.name = level_name;
    add_level(info, std::move(level));
  }
}

std::unique_ptr<Volume> open_dataset(const Tree& tree, const ArrayName& name, Document document) {
  std::shared_ptr<const File> file = document.file;
  const JsonAttributes attributes(std::move(document));
  const Json& json = attributes.json();
  const std::optional<Coords> shape = zarr::sizes_of(member(json, "dimensions"), 0);
  const std::optional<Coords> chunk = zarr::sizes_of(member(json, "blockSize"), 1);
  if (!shape || !chunk || shape->rank() == 0) {
    fail(ErrorCode::kData, "{}: its N5 attributes have an invalid 'dimensions' or 'blockSize'; write the array again",
         name.text());
  }
  const std::optional<DType> dtype = dtype_named(text_of(member(json, "dataType")));
  if (!dtype || member(json, "isLabelMultiset") == true) {
    fail(ErrorCode::kData, "{}: holds strings, objects or Paintera's multisets; export it as plain numbers",
         name.text());
  }
  std::vector<Codec> codecs = codecs_of(json, name.text());
  ArrayInfo info{.format = "N5",
                 .shape = reversed(*shape),
                 .encoding = {*dtype, size_of(*dtype) > 1},
                 .access = Access::kDecoded,
                 .chunk = reversed(*chunk),
                 .codec = codecs_text(codecs)};
  read_place(tree, name.file + name.inner, attributes, info);
  try {
    read_levels(tree, name, attributes, info);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kAccess) throw;  // as in read_place()
  }
  return std::make_unique<DatasetVolume>(tree, name, info, std::move(file), std::move(codecs));
}

std::vector<std::string> list(const Probe& probe) {
  const std::unique_ptr<Tree> tree = zarr::open_tree(probe);
  std::vector<std::string> arrays =
      tree->arrays([&](const std::string& folder) { return is_dataset(attributes_in(*tree, folder).json); });
  std::ranges::sort(arrays);
  return arrays;
}

// "" for a dataset, and "/s0" for a pyramid.
std::optional<std::string> dataset_at(const Tree& tree, const std::string& folder) {
  for (const char* inner : {"", "/s0"}) {
    if (is_dataset(attributes_in(tree, folder + inner).json)) return inner;
  }
  return std::nullopt;
}

std::optional<std::string> main_array(const Probe& probe) {
  return dataset_at(*zarr::open_tree(probe), probe.name.file);
}

std::unique_ptr<Volume> open(const Probe& probe) {
  const std::unique_ptr<Tree> tree = zarr::open_tree(probe);
  ArrayName name = probe.name;
  if (const std::optional<std::string> inner = dataset_at(*tree, name.file + name.inner)) {
    name.inner += *inner;
    return open_dataset(*tree, name, attributes_in(*tree, name.file + name.inner));
  }
  const std::vector<std::string> arrays = list(probe);
  if (arrays.empty()) fail(ErrorCode::kData, "{}: holds no array; check that it is the right folder", name.file);
  if (arrays[0].empty()) fail(ErrorCode::kData, "{}: is itself the array; leave out ':{}'", name.file, name.inner);
  fail(ErrorCode::kData, "{}: has no array {}; name one of {}", name.file, name.inner, list_text(arrays));
}

// Any program may leave a file of this name, so its keys decide. Groups need have none, and the root often lacks it.
bool matches(const Probe& probe) {
  const std::unique_ptr<Tree> tree = zarr::open_tree(probe);
  const auto says = [&](const std::string& inner, std::string_view key) {
    return zarr::mentions(*tree, probe.name.file + inner + "/attributes.json", key);
  };
  return says("", "n5") || says(probe.name.inner, "blockSize") || says(probe.name.inner + "/s0", "blockSize");
}

}  // namespace
}  // namespace n5

const Format kN5Format{"N5", n5::matches, n5::open, n5::list, n5::main_array};

}  // namespace patchfeed
