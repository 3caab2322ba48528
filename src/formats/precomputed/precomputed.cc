#include <algorithm>

#include "base/error.h"
#include "formats/format.h"
#include "formats/place.h"
#include "formats/precomputed/scale_volume.h"
#include "formats/zarr/document.h"

// The `info` of Neuroglancer's precomputed volumes. It lists x first, so the axes are reversed here.
namespace patchfeed {
namespace precomputed {
namespace {

using zarr::item;
using zarr::Json;
using zarr::member;
using zarr::text_of;

constexpr int64_t kMaxChannels = 1 << 16;

std::optional<ChunkEncoding> encoding_of(const Json& scale) {
  const std::string_view name = text_of(member(scale, "encoding"));
  if (name == "raw") return ChunkEncoding::kRaw;
  if (name == "jpeg") return ChunkEncoding::kJpeg;
  if (name == "compressed_segmentation") return ChunkEncoding::kSegmentation;
  return std::nullopt;
}

std::string inner_of(const Json& scale) { return fmt::format("/{}", text_of(member(scale, "key"))); }

class Info {
 public:
  explicit Info(const Probe& probe)
      : folder_(probe.name.file),
        tree_(zarr::open_tree(probe)),
        document_(zarr::read_document(*tree_, folder_ + "/info")) {
    if (!scales().is_array() || scales().empty()) fail_malformed("scales");
    for (const Json& scale : scales()) {
      if (inner_of(scale).size() < 2 || inner_of(scale).find('\0') != std::string::npos) fail_malformed("key");
    }
  }

  [[nodiscard]] std::vector<std::string> arrays() const {
    std::vector<std::string> inners;
    for (const Json& scale : scales()) inners.push_back(inner_of(scale));
    return inners;
  }

  [[nodiscard]] std::unique_ptr<Volume> open(const ArrayName& name) const {
    const auto own =
        std::find_if(scales().begin(), scales().end(), [&](const Json& one) { return inner_of(one) == name.inner; });
    if (own == scales().end()) {
      fail(ErrorCode::kData, "{}: has no scale {}; name one of {}", name.file, name.inner, list_text(arrays()));
    }
    const std::optional<DType> dtype = dtype_named(text_of(member(document_.json, "data_type")));
    if (!dtype) fail_malformed("data_type");
    const Layout layout = layout_of(*own, *dtype);
    ArrayInfo info{.format = "precomputed", .shape = with_channels(layout.size), .encoding = {*dtype}};
    if (layout.channels > 1) info.channel_axis = 0;
    info.is_label = text_of(member(document_.json, "type")) == "segmentation";
    info.access = Access::kDecoded;
    info.chunk = with_channels(layout.chunk);
    if (layout.encoding != ChunkEncoding::kRaw) info.codec = text_of(member(*own, "encoding"));
    if (layout.sharding && layout.sharding->has_gzipped_data) info.codec += info.codec.empty() ? "gzip" : "+gzip";
    name_image_axes(info);
    const std::vector<AxisPlace> places = places_of(*own);
    set_place(info, places);
    for (const Json& scale : scales()) {
      if (!encoding_of(scale)) continue;
      Level level{{name.file, inner_of(scale)}, with_channels(triple(member(scale, "size"), "size", 0))};
      const std::vector<AxisPlace> coarse = places_of(scale);
      for (size_t axis = 0; axis < places.size(); ++axis) {
        level.scale.push_back(coarse[axis].step / places[axis].step);
        level.offset.push_back((coarse[axis].origin - places[axis].origin) / places[axis].step);
      }
      add_level(info, std::move(level));
    }
    return make_scale_volume(*tree_, name, info, layout, document_.file);
  }

 private:
  [[nodiscard]] const Json& scales() const { return member(document_.json, "scales"); }

  [[noreturn]] void fail_malformed(std::string_view key) const {
    fail(ErrorCode::kData, "{}/info: has a missing or invalid '{}'; write the volume again", folder_, key);
  }

  [[nodiscard]] int64_t whole(const Json& object, const char* key, int64_t least, int64_t most) const {
    const Json& value = member(object, key);
    if (!value.is_number_integer() || value.get<int64_t>() < least || value.get<int64_t>() > most) fail_malformed(key);
    return value.get<int64_t>();
  }

  [[nodiscard]] Coords triple(const Json& value, const char* key, int64_t least) const {
    const Coords xyz = zarr::sizes_of(value, least).value_or(Coords());
    if (xyz.rank() != 3) fail_malformed(key);
    return {xyz[2], xyz[1], xyz[0]};
  }

  [[nodiscard]] int64_t channels() const { return whole(document_.json, "num_channels", 1, kMaxChannels); }

  [[nodiscard]] Coords with_channels(const Coords& zyx) const {
    return channels() == 1 ? zyx : Coords{channels(), zyx[0], zyx[1], zyx[2]};
  }

  [[nodiscard]] Coords offset_of(const Json& scale) const {
    const Json& offset = member(scale, "voxel_offset");
    return offset.is_null() ? Coords{0, 0, 0} : triple(offset, "voxel_offset", -kMaxCount);
  }

  // A voxel's corner lies at a whole multiple of the resolution.
  [[nodiscard]] std::vector<AxisPlace> places_of(const Json& scale) const {
    const Coords offset = offset_of(scale);
    std::vector<AxisPlace> places(channels() > 1 ? 1 : 0, {.step = 1});
    for (int axis = 0; axis < 3; ++axis) {
      const auto step = static_cast<double>(zarr::number_of(item(member(scale, "resolution"), 2 - axis)).value_or(0));
      if (!(step > 0)) fail_malformed("resolution");
      places.push_back(
          {.step = step, .origin = (static_cast<double>(offset[axis]) + 0.5) * step, .unit = unit_named("nm")});
    }
    return places;
  }

  [[nodiscard]] bool is_gzip(const Json& sharding, const char* key) const {
    const Json& value = member(sharding, key);
    if (!value.is_null() && text_of(value) != "raw" && text_of(value) != "gzip") fail_malformed(key);
    return text_of(value) == "gzip";
  }

  [[nodiscard]] Sharding sharding_of(const Json& json) const {
    const std::string_view hash = text_of(member(json, "hash"));
    if (text_of(member(json, "@type")) != "neuroglancer_uint64_sharded_v1") fail_malformed("@type");
    if (hash != "identity" && hash != "murmurhash3_x86_128") fail_malformed("hash");
    const auto bits = [&](const char* key, int most) { return static_cast<int>(whole(json, key, 0, most)); };
    return {hash != "identity",
            bits("preshift_bits", 64),
            bits("minishard_bits", 32),
            bits("shard_bits", 48),
            is_gzip(json, "minishard_index_encoding"),
            is_gzip(json, "data_encoding")};
  }

  [[nodiscard]] Layout layout_of(const Json& scale, DType dtype) const {
    const std::optional<ChunkEncoding> encoding = encoding_of(scale);
    if (!encoding) {
      fail(ErrorCode::kData,
           "{}: the precomputed encoding '{}' is not supported; convert it to raw, jpeg or compressed_segmentation",
           folder_, text_of(member(scale, "encoding")).substr(0, 32));
    }
    Layout layout{triple(member(scale, "size"), "size", 0),
                  triple(item(member(scale, "chunk_sizes"), 0), "chunk_sizes", 1), offset_of(scale), channels(),
                  *encoding};
    if (*encoding == ChunkEncoding::kJpeg && (dtype != DType::kUInt8 || (channels() != 1 && channels() != 3)))
      fail_malformed("encoding");
    if (*encoding == ChunkEncoding::kSegmentation) {
      if (dtype != DType::kUInt32 && dtype != DType::kUInt64) fail_malformed("encoding");
      constexpr const char* kKey = "compressed_segmentation_block_size";
      layout.block = triple(member(scale, kKey), kKey, 1);
    }
    if (const Json& sharding = member(scale, "sharding"); !sharding.is_null()) layout.sharding = sharding_of(sharding);
    return layout;
  }

  std::string folder_;
  std::unique_ptr<zarr::Tree> tree_;
  zarr::Document document_;
};

bool matches(const Probe& probe) {
  return zarr::mentions(*zarr::open_tree(probe), probe.name.file + "/info", "scales");
}

}  // namespace
}  // namespace precomputed

const Format kPrecomputedFormat{
    "precomputed", precomputed::matches, [](const Probe& probe) { return precomputed::Info(probe).open(probe.name); },
    [](const Probe& probe) { return precomputed::Info(probe).arrays(); },
    [](const Probe& probe) { return std::optional(precomputed::Info(probe).arrays().front()); }};

}  // namespace patchfeed
