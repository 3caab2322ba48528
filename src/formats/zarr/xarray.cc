#include "formats/zarr/xarray.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/url.h"
#include "formats/cf.h"
#include "formats/zarr/array_volume.h"

namespace patchfeed::zarr {
namespace {

// Coordinates are taken to lie in chunks of at most this, since reading one delays every opening.
constexpr int64_t kMaxCoordinateChunkBytes = 16 * kMiB;

template <typename T>
double load(const std::byte* address, bool swapped) {
  std::array<std::byte, sizeof(T)> bytes{};
  std::memcpy(bytes.data(), address, sizeof(T));
  if (swapped) std::ranges::reverse(bytes);
  return static_cast<double>(std::bit_cast<T>(bytes));
}

// Null for the dtypes that coordinates do not have.
auto loader_of(DType dtype) -> double (*)(const std::byte*, bool) {
  switch (dtype) {
    case DType::kInt16:
      return load<int16_t>;
    case DType::kUInt16:
      return load<uint16_t>;
    case DType::kInt32:
      return load<int32_t>;
    case DType::kUInt32:
      return load<uint32_t>;
    case DType::kInt64:
      return load<int64_t>;
    case DType::kUInt64:
      return load<uint64_t>;
    case DType::kFloat32:
      return load<float>;
    case DType::kFloat64:
      return load<double>;
    default:
      return nullptr;
  }
}

class Variables final : public cf::Variables {
 public:
  Variables(const Tree& tree, const std::string& folder, const Array& array)
      : tree_(tree), group_(normal_path(folder + "/..")), array_(array) {
    std::vector<std::string> documents;
    for (const std::string& name : array.dimensions) {
      if (!is_plain(name)) continue;
      documents.push_back(attributes_path(group_ + "/" + name, array.version));
      if (array.version == Version::kV2) documents.push_back(group_ + "/" + name + "/.zarray");
    }
    tree.look_ahead(documents);
  }

  [[nodiscard]] std::unique_ptr<Attributes> coordinate_attributes(int axis) override {
    return attributes_of(array_.dimensions[axis]);
  }

  [[nodiscard]] std::vector<double> coordinates(int axis, std::span<const int64_t> positions) override {
    const std::string folder = group_ + "/" + array_.dimensions[axis];
    if (!holds_numbers(tree_, folder, array_.version)) return {};
    const Array array = read_array(tree_, folder, folder);
    const ArrayInfo& info = array.info;
    const auto load = loader_of(info.encoding.dtype);
    if (info.shape != Coords{array_.info.shape[axis]} || load == nullptr ||
        info.chunk[0] > kMaxCoordinateChunkBytes / size_of(info.encoding.dtype)) {
      return {};
    }
    const std::unique_ptr<Volume> volume = make_array_volume(tree_, folder, folder, array);
    HeaderMemory memory(tree_.storage().budget, folder);
    memory.add(volume->working_bytes());
    std::vector<double> values(positions.size());
    Reader reader(IoMode::kPread);
    // One read for those that share a chunk, and none for the chunks between.
    for (size_t first = 0, end = 0; first < positions.size(); first = end) {
      while (end < positions.size() && positions[end] / info.chunk[0] == positions[first] / info.chunk[0]) ++end;
      volume->read({{positions[first]}, {positions[end - 1] - positions[first] + 1}}, reader, [&](const View& piece) {
        for (size_t i = first; i < end; ++i) {
          if (piece.box.contains({{positions[i]}, {1}}))
            values[i] = load(piece.at({positions[i]}), info.encoding.swapped);
        }
      });
    }
    return values;
  }

  // The array may itself be one of the daemon's roots.
  [[nodiscard]] std::unique_ptr<Attributes> attributes_of(const std::string& name) override try {
    if (!is_plain(name)) return nullptr;
    Document document = read_attributes(tree_, group_ + "/" + name, array_.version);
    return document.file ? std::make_unique<JsonAttributes>(std::move(document)) : nullptr;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kAccess) throw;
    return nullptr;
  }

 private:
  static bool is_plain(const std::string& name) {
    return !name.empty() && !name.starts_with('.') &&
           name.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
  }

  const Tree& tree_;
  std::string group_;
  const Array& array_;
};

}  // namespace

std::vector<long double> read_xarray(const Tree& tree, const std::string& folder, const Attributes& attributes,
                                     Array& array) {
  Variables variables(tree, folder, array);
  cf::read_place(attributes, variables, array.info);
  return cf::read_values(attributes, array.info);
}

bool is_coordinate(const Tree& tree, const std::string& folder) try {
  const Document v3 = read_document(tree, folder + "/zarr.json");
  const Document v2 =
      v3.file ? Document{nullptr, {tree.storage().budget, folder}} : read_document(tree, folder + "/.zattrs");
  const Json& names = v3.file ? member(v3.json, "dimension_names") : member(v2.json, "_ARRAY_DIMENSIONS");
  if (member(v3.json, "shape") == Json::array()) return true;
  return names.is_array() &&
         (names.empty() || (names.size() == 1 && folder.ends_with(fmt::format("/{}", text_of(names[0])))));
} catch (const Error& error) {
  if (error.code() != ErrorCode::kData) throw;
  return false;  // opening it reports the fault
}

}  // namespace patchfeed::zarr
