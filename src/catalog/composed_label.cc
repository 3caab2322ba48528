#include "catalog/composed_label.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <mutex>

#include "base/error.h"
#include "cache/work_buffer.h"
#include "catalog/csv.h"
#include "formats/dense_volume.h"
#include "formats/text_fields.h"
#include "kernels/value_map.h"

namespace patchfeed {
namespace {

constexpr int64_t kTileVoxels = 256 * kKiB;
// For each voxel of a tile: its label, and three bytes of what that is made of.
constexpr int64_t kBytesPerVoxel = 5;

std::optional<int> channel_axis_of(const SourceSpec& source, const ArrayInfo& info) {
  if (std::ssize(source.axes) != info.shape.rank()) return info.channel_axis;
  const size_t letter = source.axes.find('c');
  return letter == std::string::npos ? std::nullopt : std::optional(static_cast<int>(letter));
}

// The description of a label that lies where `info` does.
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

ArrayInfo with_one_channel(ArrayInfo info, std::optional<int> axis) {
  if (!axis) return info;
  info.channel_axis = axis;
  info.shape[*axis] = 1;
  if (info.chunk.rank() > 0) info.chunk[*axis] = 1;
  return info;
}

// Makes its values tile by tile, from the same box of each of its parts.
class ComposedLabel : public Volume {
 public:
  [[nodiscard]] const Digest& version() const final {
    std::call_once(versioned_, [&] {
      version_ = Volume::version();
      for (const auto& part : parts_) version_.add(part->version());
    });
    return version_;
  }

  bool prepare(Heartbeat heartbeat) final {
    return std::ranges::count_if(parts_, [&](const auto& part) { return !part->prepare(heartbeat); }) == 0;
  }
  [[nodiscard]] bool warm(int threads, Heartbeat heartbeat) const final {
    return std::ranges::count_if(parts_, [&](const auto& part) { return !part->warm(threads, heartbeat); }) == 0;
  }

  void read(const Box& box, Reader& reader, PieceSink sink) const final {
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

  void plan(const Box& box, ReadPlan& plan) const final {
    for_each_channel([&](size_t part, int64_t channel) { parts_[part]->plan(in_channel(box, channel), plan); });
  }

  [[nodiscard]] int64_t mappable_bytes() const final {
    int64_t bytes = 0;
    for (const auto& part : parts_) bytes = std::min(kMaxCount, bytes + part->mappable_bytes());
    return bytes;
  }
  [[nodiscard]] int64_t working_bytes() const final {
    int64_t most = 0;
    for (const auto& part : parts_) most = std::max(most, part->working_bytes());
    return most + kBytesPerVoxel * std::min(kTileVoxels, info().shape.product());
  }

 protected:
  // The parts' `channel_axis` becomes one channel. `rules` stands for all that decides the labels but the parts.
  ComposedLabel(Storage& storage, const SourceSpec& source, const std::string& name,
                std::vector<std::shared_ptr<Volume>> parts, std::optional<int> channel_axis, const Digest& rules)
      : Volume(name, with_one_channel(label_like(parts.front()->info(), source), channel_axis), rules),
        blocks_(storage.blocks),
        parts_(std::move(parts)),
        channel_axis_(channel_axis),
        channels_(channel_axis ? parts_.front()->info().shape[*channel_axis] : 1) {}

  // Fills `labels`, which is `tile` in C order. `scratch` has three bytes for each.
  virtual void compose(const Box& tile, Reader& reader, std::span<uint16_t> labels, std::byte* scratch) const = 0;

  // Visits each part's channels that compose() reads.
  virtual void for_each_channel(FunctionRef<void(size_t, int64_t)> visit) const = 0;

  // Fills the dense `out` with one channel of a part.
  void read_channel(size_t part, int64_t channel, const Box& tile, const ValueMap& map, int64_t element_size,
                    std::byte* out, Reader& reader) const {
    const MutableView target{out, in_channel(tile, channel), c_strides(tile.size, element_size)};
    parts_[part]->read(target.box, reader, [&](const View& piece) { (void)map.copy(piece, target.slice(piece.box)); });
  }
  [[nodiscard]] const ArrayInfo& part_info(size_t part) const { return parts_[part]->info(); }
  [[nodiscard]] int64_t channels() const { return channels_; }

 private:
  [[nodiscard]] Box in_channel(Box box, int64_t channel) const {
    if (!channel_axis_) return box;
    box.start[*channel_axis_] = channel;
    box.size[*channel_axis_] = 1;
    return box;
  }

  BlockCache& blocks_;
  std::vector<std::shared_ptr<Volume>> parts_;
  std::optional<int> channel_axis_;
  int64_t channels_;
  mutable std::once_flag versioned_;
  mutable Digest version_;
};

// One channel of one part, and the labels for its values.
struct Layer {
  size_t part = 0;
  int64_t channel = 0;
  std::vector<Relabel> remap;  // sorted
  int64_t otherwise = 0;

  // It borrows from this.
  [[nodiscard]] ValueMap map(const Encoding& from, std::optional<long double> nodata, DType to) const {
    return {from, to, false, {.nodata = nodata, .remap = remap, .otherwise = otherwise, .rounds = true}};
  }
};

Layer layer_of_mask(size_t part, int64_t label) { return {part, 0, {{0, 0}}, label}; }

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

Digest digest_of(const std::map<int64_t, int64_t>& colors) {
  Digest digest = Digest().add("colours 1");
  for (const auto& [color, label] : colors) digest.add(color).add(label);
  return digest;
}

class ColorLabel final : public ComposedLabel {
 public:
  ColorLabel(Storage& storage, const SourceSpec& source, const std::shared_ptr<Volume>& volume, std::optional<int> axis)
      : ComposedLabel(storage, source, volume->name(), {volume}, axis, digest_of(source.colors)),
        source_name_(source.name),
        colors_(source.colors.begin(), source.colors.end()) {}

 private:
  void compose(const Box& tile, Reader& reader, std::span<uint16_t> labels, std::byte* scratch) const override {
    const size_t count = labels.size();
    // Programs save a mask as grey where all its colours are.
    const size_t step = channels() < 3 ? 0 : count;
    const ValueMap map(part_info(0).encoding, DType::kUInt8, false, {});
    for_each_channel([&](size_t part, int64_t channel) {
      read_channel(part, channel, tile, map, 1, scratch + channel * count, reader);
    });
    const auto* const bytes = reinterpret_cast<const uint8_t*>(scratch);
    int64_t last = -1;
    uint16_t label = 0;
    for (size_t i = 0; i < count; ++i) {
      const int64_t color = (bytes[i] * 256 + bytes[i + step]) * 256 + bytes[i + 2 * step];
      if (std::exchange(last, color) != color) label = label_of(color);
      labels[i] = label;
    }
  }

  void for_each_channel(FunctionRef<void(size_t, int64_t)> visit) const override {
    for (int64_t channel = 0; channel < (channels() < 3 ? 1 : 3); ++channel) visit(0, channel);
  }

  [[nodiscard]] uint16_t label_of(int64_t color) const {
    const auto found = std::ranges::lower_bound(colors_, std::pair(color, int64_t{0}));
    if (found != colors_.end() && found->first == color) return static_cast<uint16_t>(found->second);
    if (colors_.front().second == kNearestColor) {
      const auto distance = [&](const auto& entry) {
        const auto square = [&](int64_t unit) {
          return (entry.first / unit % 256 - color / unit % 256) * (entry.first / unit % 256 - color / unit % 256);
        };
        return square(1) + square(256) + square(65536);
      };
      return static_cast<uint16_t>(std::ranges::min_element(colors_.begin() + 1, colors_.end(), {}, distance)->second);
    }
    if (colors_.front().first == SourceSpec::kOtherColors) return static_cast<uint16_t>(colors_.front().second);
    fail(ErrorCode::kData,
         "{}: has the colour #{:06x}, which sources.{}.colors lacks; add it, give all other colours a label under "
         "\"*\", or set nearest_color: true",
         name(), color, source_name_);
  }

  std::string source_name_;
  std::vector<std::pair<int64_t, int64_t>> colors_;
};

// Writes the labels of one mask, whose elements arrive in C order, over those of the masks before it.
class MaskPainter {
 public:
  MaskPainter(const Layer& layer, const Encoding& from, std::optional<long double> nodata, DType to,
              DiskCache::Write write)
      : map_(layer.map(from, nodata, to)),
        zero_is_clear_(!from.scale || from.scale->intercept == 0),
        from_size_(size_of(from.dtype)),
        to_size_(size_of(to)),
        write_(write) {}

  void add(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const size_t count = std::min(bytes.size(), stored_.size() - filled_);
      std::memcpy(&stored_[filled_], bytes.data(), count);
      filled_ += count;
      bytes = bytes.subspan(count);
      if (filled_ == stored_.size()) flush();
    }
  }

  void flush() {
    static constexpr std::array<std::byte, kBytes> kZeros{};
    const int64_t count = static_cast<int64_t>(std::exchange(filled_, 0)) / from_size_;
    const int64_t first = std::exchange(done_, done_ + count);
    if (count == 0 || (zero_is_clear_ && std::memcmp(stored_.data(), kZeros.data(), count * from_size_) == 0)) return;
    const Box box = Box::whole({count});
    (void)map_.copy({stored_.data(), box, {from_size_}}, {labels_.data(), box, {to_size_}});
    const auto is_set = [&](int64_t i) {
      return (labels_[i * to_size_] | labels_[(i + 1) * to_size_ - 1]) != std::byte{};
    };
    for (int64_t start = 0, end = 0; start < count; start = end + 1) {
      for (end = start; end < count && is_set(end);) ++end;
      if (end > start)
        write_((first + start) * to_size_, std::span(labels_).subspan(start * to_size_, (end - start) * to_size_));
    }
  }

 private:
  static constexpr size_t kBytes = 4096;

  ValueMap map_;
  bool zero_is_clear_;
  int64_t from_size_;
  int64_t to_size_;
  DiskCache::Write write_;
  alignas(8) std::array<std::byte, kBytes> stored_{};
  alignas(8) std::array<std::byte, 2 * kBytes> labels_{};
  size_t filled_ = 0;
  int64_t done_ = 0;
};

// Compressed masks are unpacked straight into one copy of the label, since a copy of each would take a hundred times
// the space in a set such as TotalSegmentator. Null unless all are such, and they come by rising label.
std::unique_ptr<Volume> unpacked_label(Storage& storage, const ArrayInfo& info, const std::string& name,
                                       const std::vector<ClassMask>& masks) {
  struct Packed {
    Layer layer;
    Encoding encoding;
    std::optional<long double> nodata;
    std::function<void(DiskCache::Write, Heartbeat)> unpack;
  };
  const auto packed = std::make_shared<std::vector<Packed>>();
  DiskCache::Recipe recipe{Digest().add("label of masks 1").add(name_of(info.encoding.dtype)), "raw",
                           masks.front().volume->name(), info.checked_bytes(name)};
  for (const ClassMask& mask : masks) {
    const std::optional<DiskCache::Recipe> own = unpacking_recipe(*mask.volume);
    if (!own) return nullptr;
    packed->push_back(
        {layer_of_mask(0, mask.label), mask.volume->info().encoding, mask.volume->info().nodata, own->build});
    recipe.key.add(own->key).add(mask.label);
    recipe.memory = std::max(recipe.memory, own->memory);
    recipe.remote_mount = std::max(recipe.remote_mount, own->remote_mount);
  }
  recipe.build = [packed, dtype = info.encoding.dtype, size = recipe.size](DiskCache::Write write,
                                                                           Heartbeat heartbeat) {
    // The background is left as holes in the file.
    write(size - 1, std::array<std::byte, 1>{});
    for (const Packed& mask : *packed) {
      MaskPainter painter(mask.layer, mask.encoding, mask.nodata, dtype, write);
      mask.unpack([&](int64_t /*offset*/, std::span<const std::byte> bytes) { painter.add(bytes); }, heartbeat);
      painter.flush();
    }
  };
  return make_unpacked_volume(storage, name, info, std::move(recipe));
}

// To within about a tenth of a voxel.
bool lie_alike(const ArrayInfo& one, const ArrayInfo& other) {
  if (!one.affine || !other.affine || one.is_placeholder || other.is_placeholder) return true;
  const Affine& a = *one.affine;
  const Affine& b = *other.affine;
  const auto longest = static_cast<double>(*std::ranges::max_element(one.shape));
  double voxel = std::numeric_limits<double>::infinity();
  for (int axis = 0; axis < 3; ++axis) voxel = std::min(voxel, std::hypot(a[0][axis], a[1][axis], a[2][axis]));
  for (int row = 0; row < 3; ++row) {
    for (int column = 0; column < 4; ++column) {
      if (std::abs(a[row][column] - b[row][column]) * (column < 3 ? longest : 1) > 0.1 * voxel) return false;
    }
  }
  return true;
}

}  // namespace

std::unique_ptr<Volume> label_of_masks(Storage& storage, const SourceSpec& source, const std::string& name,
                                       std::vector<ClassMask> masks) {
  std::ranges::stable_sort(masks, {}, &ClassMask::label);
  const Volume& first = *masks.front().volume;
  std::vector<std::shared_ptr<Volume>> parts;
  std::vector<Layer> layers;
  for (const ClassMask& mask : masks) {
    const ArrayInfo& info = mask.volume->info();
    if (info.shape != first.info().shape) {
      fail(ErrorCode::kData, "{}: shape {} differs from {} ({}); save all masks of a subject on one grid",
           mask.volume->name(), shape_text(info.shape), first.name(), shape_text(first.info().shape));
    }
    if (!source.is_aligned() && !lie_alike(first.info(), info)) {
      fail(ErrorCode::kData,
           "{}: its header puts it elsewhere than {}; save all masks of a subject on one grid, or pair their voxels "
           "with sources.{}.aligned: true",
           mask.volume->name(), first.name(), source.name);
    }
    // A mask counts wherever any of its layers or colours is set, but its alpha channel does not.
    const std::optional<int> axis = channel_axis_of(source, info);
    const int64_t channels = axis ? info.shape[*axis] : 1;
    const bool has_alpha = info.segments.empty() && (channels == 2 || channels == 4);
    for (int64_t channel = 0; channel < channels - (has_alpha ? 1 : 0); ++channel) {
      layers.push_back(layer_of_mask(parts.size(), mask.label));
      layers.back().channel = channel;
    }
    parts.push_back(mask.volume);
  }
  const std::optional<int> axis = channel_axis_of(source, first.info());
  if (!axis && !Box::whole(first.info().shape).empty()) {
    if (auto unpacked = unpacked_label(storage, label_like(first.info(), source), name, masks)) return unpacked;
  }
  return std::make_unique<LayeredLabel>(storage, source, name, std::move(parts), axis, std::move(layers));
}

std::vector<Segment> segments_of(const ArrayInfo& info) {
  std::vector<Segment> segments = info.segments;
  for (const auto& [value, name] : info.class_names) {
    if (info.segments.empty() && value != 0) segments.push_back({name, 0, value});
  }
  return segments;
}

std::string segment_key(std::string_view name) {
  // A sign may be all that tells two names apart, as in CD3+ and CD3-.
  const std::string_view trimmed = trim(name);
  const size_t end = trimmed.find_last_not_of("+-") + 1;
  return plain_name(trimmed.substr(0, end)) + std::string(trimmed.substr(end));
}

bool is_default_name(std::string_view name) {
  const std::string plain = plain_name(name);
  return plain.find_first_not_of("_0123456789", plain.starts_with("segment") ? 7 : 0) == std::string::npos;
}

std::unique_ptr<Volume> label_of_segments(Storage& storage, const SourceSpec& source,
                                          const std::shared_ptr<Volume>& volume) {
  const ArrayInfo& info = volume->info();
  const std::string name = volume->name();
  const std::vector<Segment> segments = segments_of(info);
  if (segments.empty() && !info.is_label) {
    fail(ErrorCode::kData,
         "{}: names no segments, for sources.{}.classes; use remap for its values, or put {{class}} in the path of a "
         "mask for each class",
         name, source.name);
  }
  std::map<std::string, int64_t> labels;
  for (const auto& [own, label] : source.classes) labels.emplace(own == "*" ? own : segment_key(own), label);
  const std::optional<int> axis = channel_axis_of(source, info);
  std::map<int64_t, std::map<int64_t, int64_t>> by_layer;
  for (const Segment& segment : segments) {
    auto found = labels.find(segment_key(segment.name));
    if (found == labels.end()) found = labels.find("*");
    if (found == labels.end()) {
      fail(ErrorCode::kData,
           "{}: has the segment '{}', which sources.{}.classes lacks; add it, or make all others background with "
           "\"*\": 0",
           name, segment.name, source.name);
    }
    if (segment.layer < 0 || segment.layer >= (axis ? info.shape[*axis] : 1)) {
      fail(ErrorCode::kData, "{}: puts the segment '{}' in layer {}, which it lacks; save the file again", name,
           segment.name, segment.layer);
    }
    const auto exact = source.classes.find(segment.name);
    int64_t& label = by_layer[segment.layer][segment.value];
    label = std::max(label, exact == source.classes.end() ? found->second : exact->second);
  }
  std::vector<Layer> layers;
  for (const auto& [channel, by_value] : by_layer) {
    Layer layer{0, channel};
    for (const auto& [value, label] : by_value) {
      if (label != 0) layer.remap.push_back({value, label});
    }
    if (!layer.remap.empty()) layers.push_back(std::move(layer));
  }
  return std::make_unique<LayeredLabel>(storage, source, name, std::vector{volume}, axis, std::move(layers));
}

std::unique_ptr<Volume> label_of_colors(Storage& storage, const SourceSpec& source,
                                        const std::shared_ptr<Volume>& volume) {
  const ArrayInfo& info = volume->info();
  const std::optional<int> axis = channel_axis_of(source, info);
  if (info.encoding.value_dtype() != DType::kUInt8 || (axis && info.shape[*axis] > 4)) {
    fail(ErrorCode::kData, "{}: is no image of 8-bit colours, for sources.{}.colors; use remap for its values",
         volume->name(), source.name);
  }
  return std::make_unique<ColorLabel>(storage, source, volume, axis);
}

}  // namespace patchfeed
