#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/pending_file.h"
#include "io/array_writer.h"
#include "io/raw_file.h"
#include "io/zarr_codec.h"
#include "transform/converter.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

std::string metadata_of(const OutputSpec& spec) {
  Json attributes = Json::object();
  if (!spec.geometry.spacing.empty()) attributes["spacing"] = spec.geometry.spacing;
  if (const std::vector<double>& a = spec.geometry.affine; !a.empty()) {
    attributes["affine"] = {{a[0], a[1], a[2], a[3]}, {a[4], a[5], a[6], a[7]}, {a[8], a[9], a[10], a[11]}};
  }
  const auto named = [](const char* name, Json configuration) {
    return Json{{"name", name}, {"configuration", std::move(configuration)}};
  };
  return Json{{"zarr_format", 3},
              {"node_type", "array"},
              {"shape", std::vector(spec.shape.begin(), spec.shape.end())},
              {"data_type", name_of(spec.dtype)},
              {"chunk_grid", named("regular", {{"chunk_shape", std::vector(spec.chunk.begin(), spec.chunk.end())}})},
              {"chunk_key_encoding", named("default", {{"separator", "/"}})},
              {"fill_value", spec.dtype == DType::kBool ? Json(false) : Json(0)},
              {"codecs", ZarrCodec(spec).metadata()},
              {"attributes", attributes}}
      .dump(2);
}

// Zarr v3.
class ZarrWriter final : public ArrayWriter {
 public:
  explicit ZarrWriter(const OutputSpec& spec)
      : spec_(spec), metadata_(metadata_of(spec)), chunk_(spec.chunk.product() * size_of(spec.dtype)), codec_(spec) {
    std::ifstream existing(spec.name + "/zarr.json");
    if (spec.shared) {
      if (existing && std::string(std::istreambuf_iterator<char>(existing), {}) != metadata_) {
        fail(ErrorCode::kData, "{}: holds another array, which ranks cannot replace together; remove it first",
             spec.name);
      }
      return;
    }
    const Json known = Json::parse(existing, nullptr, false);
    const bool is_array =
        fs::exists(spec.name + "/.zarray") || (known.is_object() && known.value("node_type", "") == "array");
    if (!is_array && fs::is_directory(spec.name) && !fs::is_empty(spec.name)) {
      fail(ErrorCode::kData, "{}: is a folder but not a Zarr array, so it is not replaced; choose another name",
           spec.name);
    }
    staging_.emplace(spec.name);
  }

  void write(const View& elements) override {
    const Converter copy({spec_.dtype}, spec_.dtype, false);
    for_each_tile(elements.box, spec_.chunk, [&](const Box& part) {
      std::string path = folder() + "/c";
      for (int axis = 0; axis < part.rank(); ++axis) path += "/" + std::to_string(part.start[axis] / spec_.chunk[axis]);
      if (spec_.shared) check_free(path, spec_.overwrite);
      std::ranges::fill(chunk_, std::byte{0});
      (void)copy.copy(elements.slice(part), {chunk_.data(), part, c_strides(spec_.chunk, size_of(spec_.dtype))});
      if (std::ranges::all_of(chunk_, [](std::byte byte) { return byte == std::byte{0}; })) {
        if (unlink(path.c_str()) != 0 && errno != ENOENT) fail_to_write(path);
        return;
      }
      put(path, codec_.encode(chunk_));
    });
  }

  void finish() override {
    put(folder() + "/zarr.json", std::as_bytes(std::span(metadata_)));
    if (staging_) staging_->publish();
  }

 private:
  [[nodiscard]] const std::string& folder() const { return staging_ ? staging_->get() : spec_.name; }

  // In a shared array each file appears whole by itself; else the folder does, which spares a flush for each.
  void put(const std::string& path, std::span<const std::byte> bytes) const {
    make_folder_for(path);
    if (staging_) {
      const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
      if (!file || !write_fully(file.get(), 0, bytes)) fail_to_write(spec_.name);
    } else if (PendingFile file(path, 0666); !file || !write_fully(file.descriptor(), 0, bytes) || !file.publish()) {
      fail_to_write(path);
    }
  }

  OutputSpec spec_;
  std::string metadata_;
  std::optional<StagingPath> staging_;
  std::vector<std::byte> chunk_;
  ZarrCodec codec_;
};

}  // namespace

std::unique_ptr<ArrayWriter> open_zarr_writer(const OutputSpec& spec) { return std::make_unique<ZarrWriter>(spec); }

}  // namespace patchfeed
