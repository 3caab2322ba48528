#include <fcntl.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "kernels/converter.h"
#include "stitch/array_writer.h"
#include "stitch/raw_file.h"
#include "stitch/shared_zarr.h"
#include "stitch/staging.h"
#include "stitch/zarr_codec.h"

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
    if (spec.shared != nullptr) {
      spec.shared->describe(metadata_);
    } else {
      staging_.emplace(spec.name);
    }
  }

  void write(const View& elements) override {
    const Converter copy({spec_.dtype}, spec_.dtype, false);
    for_each_tile(elements.box, spec_.chunk, [&](const Box& part) {
      std::string key = "c";
      for (int axis = 0; axis < part.rank(); ++axis) key += "/" + std::to_string(part.start[axis] / spec_.chunk[axis]);
      std::ranges::fill(chunk_, std::byte{0});
      (void)copy.copy(elements.slice(part), {chunk_.data(), part, c_strides(spec_.chunk, size_of(spec_.dtype))});
      if (std::ranges::all_of(chunk_, [](std::byte byte) { return byte == std::byte{0}; })) return;
      staging_ ? stage(key, codec_.encode(chunk_)) : spec_.shared->put(key, codec_.encode(chunk_));
    });
  }

  void finish() override {
    if (staging_) {
      stage("zarr.json", std::as_bytes(std::span(metadata_)));
      staging_->publish_folder();
    } else {
      spec_.shared->finish();
    }
  }

 private:
  // The folder is flushed as a whole, which spares a flush for each file.
  void stage(const std::string& key, std::span<const std::byte> bytes) const {
    const std::string path = staging_->get() + "/" + key;
    make_folder_for(path);
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!file || !write_fully(file.get(), 0, bytes)) fail_to_write(spec_.name);
  }

  OutputSpec spec_;
  std::string metadata_;
  std::optional<StagingPath> staging_;
  std::vector<std::byte> chunk_;
  ZarrCodec codec_;
};

}  // namespace

void check_zarr_output(const OutputSpec& spec) {
  if (SharedZarr::holds_no_array(spec.name)) return;
  std::ifstream existing(spec.name + "/zarr.json");
  const Json known = Json::parse(existing, nullptr, false);
  if (fs::exists(spec.name + "/.zarray") || (known.is_object() && known.value("node_type", Json()) == "array")) return;
  fail(ErrorCode::kData, "{}: is a folder but not a Zarr array, so it is not replaced; choose another name", spec.name);
}

std::unique_ptr<ArrayWriter> open_zarr_writer(const OutputSpec& spec) { return std::make_unique<ZarrWriter>(spec); }

}  // namespace patchfeed
