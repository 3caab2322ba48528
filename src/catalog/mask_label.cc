// A label from one mask for each class.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "base/error.h"
#include "catalog/composed_label.h"
#include "catalog/label_volume.h"
#include "formats/dense_volume.h"

namespace patchfeed {
namespace {

Layer layer_of_mask(size_t part, int64_t label) { return {part, 0, {{0, 0}}, label}; }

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
  return label_of_layers(storage, source, name, std::move(parts), axis, std::move(layers));
}

}  // namespace patchfeed
