#include "catalog/label_volume.h"

#include <algorithm>

#include "cache/work_buffer.h"

namespace patchfeed {
namespace {

constexpr int64_t kTileVoxels = 256 * kKiB;
// For each voxel of a tile: its label, and three bytes of what that is made of.
constexpr int64_t kBytesPerVoxel = 5;

ArrayInfo with_one_channel(ArrayInfo info, std::optional<int> axis) {
  if (!axis) return info;
  info.channel_axis = axis;
  info.shape[*axis] = 1;
  if (info.chunk.rank() > 0) info.chunk[*axis] = 1;
  return info;
}

Digest digest_of(const std::vector<Layer>& layers) {
  Digest digest = Digest().add("layers 1");
  for (const Layer& layer : layers) {
    digest.add(static_cast<int64_t>(layer.part)).add(layer.channel).add(layer.otherwise);
    digest.add(std::as_bytes(std::span(layer.remap)));
  }
  return digest;
}

class LayeredLabel final : public ComposedLabel {
 public:
  LayeredLabel(Storage& storage, const SourceSpec& source, const std::string& name,
               std::vector<std::shared_ptr<Volume>> parts, std::optional<int> channel_axis, std::vector<Layer> layers)
      : ComposedLabel(storage, source, name, std::move(parts), channel_axis, digest_of(layers)),
        layers_(std::move(layers)) {}

 private:
  void compose(const Box& tile, Reader& reader, std::span<uint16_t> labels, std::byte* scratch) const override {
    std::ranges::fill(labels, 0);
    const auto* const own = reinterpret_cast<const uint16_t*>(scratch);
    for (const Layer& layer : layers_) {
      const ArrayInfo& part = part_info(layer.part);
      read_channel(layer.part, layer.channel, tile, layer.map(part.encoding, part.nodata, DType::kUInt16), 2, scratch,
                   reader);
      for (size_t i = 0; i < labels.size(); ++i) labels[i] = std::max(labels[i], own[i]);
    }
  }

  void for_each_channel(FunctionRef<void(size_t, int64_t)> visit) const override {
    for (const Layer& layer : layers_) visit(layer.part, layer.channel);
  }

  std::vector<Layer> layers_;
};

}  // namespace

std::optional<int> channel_axis_of(const SourceSpec& source, const ArrayInfo& info) {
  if (std::ssize(source.axes) != info.shape.rank()) return info.channel_axis;
  const size_t letter = source.axes.find('c');
  return letter == std::string::npos ? std::nullopt : std::optional(static_cast<int>(letter));
}

ArrayInfo label_like(ArrayInfo info, const SourceSpec& source) {
  int64_t highest = 0;
  info.class_names.clear();
  for (const auto& [name, label] : source.classes) {
    highest = std::max(highest, label);
    if (label != 0 && name != "*") info.class_names.emplace(label, name);
  }
  for (const auto& [color, label] : source.colors) highest = std::max(highest, label);
  info.encoding = {highest <= UINT8_MAX ? DType::kUInt8 : DType::kUInt16};
  info.nodata.reset();
  info.declared_dtype.reset();
  info.has_shifted_labels = false;
  info.levels.clear();
  info.segments.clear();
  info.is_label = true;
  return info;
}

const Digest& ComposedLabel::version() const {
  std::call_once(versioned_, [&] {
    version_ = Volume::version();
    for (const auto& part : parts_) version_.add(part->version());
  });
  return version_;
}

bool ComposedLabel::prepare(Heartbeat heartbeat) {
  return std::ranges::count_if(parts_, [&](const auto& part) { return !part->prepare(heartbeat); }) == 0;
}

bool ComposedLabel::warm(int threads, Heartbeat heartbeat) const {
  return std::ranges::count_if(parts_, [&](const auto& part) { return !part->warm(threads, heartbeat); }) == 0;
}

void ComposedLabel::read(const Box& box, Reader& reader, PieceSink sink) const {
  const DType dtype = info().encoding.dtype;
  const Coords tile_shape = slab_shape(box.size, kTileVoxels);
  const WorkBuffer memory(blocks_, kBytesPerVoxel * tile_shape.product());
  for_each_tile(box, tile_shape, [&](const Box& tile) {
    const std::span labels(reinterpret_cast<uint16_t*>(memory.bytes().data()), tile.size.product());
    std::byte* const scratch = memory.bytes().data() + labels.size_bytes();
    compose(tile, reader, labels, scratch);
    if (dtype == DType::kUInt8) std::ranges::copy(labels, reinterpret_cast<uint8_t*>(scratch));
    sink({dtype == DType::kUInt8 ? scratch : memory.bytes().data(), tile, c_strides(tile.size, size_of(dtype))});
  });
}

void ComposedLabel::plan(const Box& box, ReadPlan& plan) const {
  for_each_channel([&](size_t part, int64_t channel) { parts_[part]->plan(in_channel(box, channel), plan); });
}

int64_t ComposedLabel::mappable_bytes() const {
  int64_t bytes = 0;
  for (const auto& part : parts_) bytes = std::min(kMaxCount, bytes + part->mappable_bytes());
  return bytes;
}

int64_t ComposedLabel::working_bytes() const {
  int64_t most = 0;
  for (const auto& part : parts_) most = std::max(most, part->working_bytes());
  return most + kBytesPerVoxel * std::min(kTileVoxels, info().shape.product());
}

ComposedLabel::ComposedLabel(Storage& storage, const SourceSpec& source, const std::string& name,
                             std::vector<std::shared_ptr<Volume>> parts, std::optional<int> channel_axis,
                             const Digest& rules)
    : Volume(name, with_one_channel(label_like(parts.front()->info(), source), channel_axis), rules),
      blocks_(storage.blocks),
      parts_(std::move(parts)),
      channel_axis_(channel_axis),
      channels_(channel_axis ? parts_.front()->info().shape[*channel_axis] : 1) {}

void ComposedLabel::read_channel(size_t part, int64_t channel, const Box& tile, const ValueMap& map,
                                 int64_t element_size, std::byte* out, Reader& reader) const {
  const MutableView target{out, in_channel(tile, channel), c_strides(tile.size, element_size)};
  parts_[part]->read(target.box, reader, [&](const View& piece) { (void)map.copy(piece, target.slice(piece.box)); });
}

Box ComposedLabel::in_channel(Box box, int64_t channel) const {
  if (!channel_axis_) return box;
  box.start[*channel_axis_] = channel;
  box.size[*channel_axis_] = 1;
  return box;
}

std::unique_ptr<Volume> label_of_layers(Storage& storage, const SourceSpec& source, const std::string& name,
                                        std::vector<std::shared_ptr<Volume>> parts, std::optional<int> channel_axis,
                                        std::vector<Layer> layers) {
  return std::make_unique<LayeredLabel>(storage, source, name, std::move(parts), channel_axis, std::move(layers));
}

}  // namespace patchfeed
