#include "formats/masked_volume.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>

#include "base/text.h"
#include "cache/work_buffer.h"
#include "formats/element.h"

namespace patchfeed {
namespace {

constexpr int64_t kBlock = 2048;       // elements that are recoded at a time
constexpr int64_t kMaskPixels = kMiB;  // and pixels of a mask that are held
constexpr long double kNan = std::numeric_limits<long double>::quiet_NaN();

// A type with room for a mark beside every value of T. Floats have NaN, and 64-bit integers must give up one value.
template <typename T>
using Wider = std::conditional_t<
    std::is_floating_point_v<T> || sizeof(T) == 8, T,
    std::conditional_t<sizeof(T) == 1, int16_t, std::conditional_t<sizeof(T) == 2, int32_t, int64_t>>>;

DType wider(DType dtype) {
  return kind_of(dtype) == 'f' || size_of(dtype) == 8 ? dtype : *dtype_of_kind('i', 2 * size_of(dtype));
}

long double mark_for(DType dtype) {
  if (kind_of(dtype) == 'f') return kNan;
  return kind_of(dtype) == 'u' ? std::numeric_limits<uint64_t>::max() : -std::ldexp(1.0L, 8 * size_of(dtype) - 1);
}

template <typename T>
T value_of(const Element& element) {
  T value{};
  std::memcpy(&value, element.data(), sizeof(T));
  return value;
}

// Copies the view from `axis` on to `out`, in C order, and returns the end of that.
template <typename T>
T* gather(const View& view, int axis, const std::byte* from, T* out) {
  const int inner_axes = view.box.rank() - 1 - axis;
  if (inner_axes > 1) {
    for (int64_t i = 0; i < view.box.size[axis]; ++i) out = gather(view, axis + 1, from + i * view.strides[axis], out);
    return out;
  }
  const int64_t rows = inner_axes == 1 ? view.box.size[axis] : 1;
  const int64_t pitch = view.strides[axis];
  const int64_t length = view.box.size[axis + inner_axes];
  const int64_t step = view.strides[axis + inner_axes];
  if (step == sizeof(T) && (rows == 1 || pitch == length * step)) {
    std::memcpy(out, from, rows * length * sizeof(T));
    return out + rows * length;
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < length; ++i) std::memcpy(out++, from + row * pitch + i * step, sizeof(T));
  }
  return out;
}

Coords without_axis(const Coords& coords, int axis) {
  Coords rest;
  for (int own = 0; own < coords.rank(); ++own) {
    if (own != axis) rest.push_back(coords[own]);
  }
  return rest;
}

Box without_axis(const Box& box, int axis) { return {without_axis(box.start, axis), without_axis(box.size, axis)}; }

// Sets `valid` to whether the piece's elements are not zero, and returns whether none is.
bool note_nonzero(const View& piece, int64_t element_size, const MutableView& valid) {
  const int last = piece.box.rank() - 1;
  const int64_t length = piece.box.size[last];
  const int64_t step = piece.strides[last];
  bool all = true;
  for_each_tile(piece.box, slab_shape(piece.box.size, length), [&](const Box& row) {
    const std::byte* from = piece.at(row.start);
    std::byte* to = valid.at(row.start);
    for (int64_t i = 0; i < length; ++i) {
      to[i] = static_cast<std::byte>((from[i * step] | from[i * step + element_size - 1]) != std::byte{0});
    }
    all = all && std::memchr(to, 0, length) == nullptr;
  });
  return all;
}

struct Parts {
  Storage& storage;
  std::unique_ptr<Volume> stored;
  PixelRules rules;
  Budget::Share share;

  [[nodiscard]] bool computes() const { return !rules.channel_scales.empty() || !rules.curve.empty(); }
  [[nodiscard]] bool masks() const { return rules.mask || rules.alpha; }
};

// Which stored values are marked as missing.
struct Marking {
  std::optional<long double> nodata;
  std::optional<std::array<double, 2>> range;
};

ArrayInfo recoded_info(const Parts& parts, const std::optional<Marking>& marking) {
  ArrayInfo info = parts.stored->info();
  if (parts.computes()) {
    if (!info.declared_dtype) info.declared_dtype = info.encoding.dtype;
    info.encoding = {DType::kFloat32};
    info.nodata.reset();
  }
  info.held_bytes += std::ssize(std::as_bytes(std::span(parts.rules.curve)));
  if (!marking) return info;
  info.encoding.narrow = info.encoding.dtype;
  info.encoding.dtype = wider(info.encoding.dtype);
  info.encoding.swapped = false;
  info.nodata = mark_for(info.encoding.dtype);
  return info;
}

Digest recoded_version(const Parts& parts, const std::optional<Marking>& marking) {
  const PixelRules& rules = parts.rules;
  Digest version = parts.stored->version();
  version.add(std::as_bytes(std::span(rules.channel_scales))).add(std::as_bytes(std::span(rules.curve)));
  if (!marking) return version;
  version.add(rules.mask ? rules.mask->version() : Digest()).add(rules.alpha.value_or(-1));
  const auto nodata = static_cast<double>(marking->nodata.value_or(kNan));
  return version.add(std::bit_cast<int64_t>(nodata)).add(marking->range ? 1 : 0);
}

class MaskedVolume final : public Volume {
 public:
  MaskedVolume(std::shared_ptr<Parts> parts, const std::optional<Marking>& marking)
      : Volume(parts->stored->name(), recoded_info(*parts, marking), recoded_version(*parts, marking)),
        parts_(std::move(parts)),
        rules_(parts_->rules),
        stored_(*parts_->stored),
        channel_axis_(info().channel_axis.value_or(-1)),
        marks_(marking.has_value()) {
    if (!marking) return;
    if (marking->nodata) nodata_ = element_of(*marking->nodata, {stored_.info().encoding.dtype});
    range_ = marking->range;
    mark_ = *element_of(*info().nodata, info().encoding);
  }

  [[nodiscard]] bool hides_missing_voxels() const {
    return !marks_ && (parts_->masks() || rules_.nodata_range || (parts_->computes() && stored_.info().nodata));
  }

  [[nodiscard]] std::unique_ptr<Volume> marked(std::optional<long double> nodata, bool heeds_tag) const {
    const bool takes_tag = heeds_tag && !nodata;
    return std::make_unique<MaskedVolume>(
        parts_, takes_tag ? Marking{stored_.info().nodata, rules_.nodata_range} : Marking{nodata});
  }
  [[nodiscard]] bool computes() const { return parts_->computes(); }

  bool prepare(Heartbeat heartbeat) override {
    const bool fits = stored_.prepare(heartbeat);
    return (!reads_mask() || rules_.mask->prepare(heartbeat)) && fits;
  }

  void read(const Box& box, Reader& reader, PieceSink sink) const override {
    if (!marks_ && !computes()) return stored_.read(box, reader, sink);
    if (!marks_ || !parts_->masks()) return read_recoded(box, nullptr, reader, sink);
    if (box.empty()) return;
    Box pixels = box;
    if (channel_axis_ >= 0) pixels.size[channel_axis_] = 1;
    for_each_tile(pixels, slab_shape(pixels.size, kMaskPixels), [&](Box slab) {
      const WorkBuffer buffer(parts_->storage.blocks, slab.size.product());
      View valid{buffer.bytes().data(), slab, c_strides(slab.size, 1)};
      const bool is_whole = read_mask(slab, buffer.bytes().data(), reader);
      if (channel_axis_ >= 0) {
        valid.box.size[channel_axis_] = slab.size[channel_axis_] = box.size[channel_axis_];
        valid.strides[channel_axis_] = 0;
      }
      read_recoded(slab, is_whole ? nullptr : &valid, reader, sink);
    });
  }

  void plan(const Box& box, ReadPlan& plan) const override {
    stored_.plan(box, plan);
    if (box.empty()) return;
    if (reads_mask()) {
      rules_.mask->plan(without_axis(box, channel_axis_), plan);
    } else if (marks_ && rules_.alpha && !box.contains(alpha_under(box))) {
      stored_.plan(alpha_under(box), plan);
    }
  }

  [[nodiscard]] bool warm(int threads, Heartbeat heartbeat) const override {
    return stored_.warm(threads, heartbeat) && (!reads_mask() || rules_.mask->warm(threads, heartbeat));
  }

  [[nodiscard]] int64_t mappable_bytes() const override {
    return stored_.mappable_bytes() + (reads_mask() ? rules_.mask->mappable_bytes() : 0);
  }

  [[nodiscard]] int64_t working_bytes() const override {
    return std::max(stored_.working_bytes(), reads_mask() ? rules_.mask->working_bytes() : 0) +
           (marks_ && parts_->masks() ? kMaskPixels : 0);
  }

 private:
  using Flags = std::array<uint8_t, kBlock>;

  [[nodiscard]] bool reads_mask() const { return marks_ && rules_.mask; }

  [[nodiscard]] Box alpha_under(Box box) const {
    box.start[channel_axis_] = *rules_.alpha;
    box.size[channel_axis_] = 1;
    return box;
  }

  // Gives `out` a 1 for each valid pixel of `slab`, and returns whether all are.
  bool read_mask(const Box& slab, std::byte* out, Reader& reader) const {
    const Box pixels = without_axis(slab, channel_axis_);
    const MutableView valid{out, pixels, c_strides(pixels.size, 1)};
    const int64_t element_size = size_of((rules_.mask ? *rules_.mask : stored_).info().encoding.dtype);
    bool all = true;
    const auto note = [&](const View& piece) { all &= note_nonzero(piece, element_size, valid); };
    if (rules_.mask) {
      rules_.mask->read(pixels, reader, note);
    } else {
      stored_.read(alpha_under(slab), reader, [&](const View& piece) {
        note({piece.data, without_axis(piece.box, channel_axis_), without_axis(piece.strides, channel_axis_)});
      });
    }
    return all;
  }

  void read_recoded(const Box& box, const View* valid, Reader& reader, PieceSink sink) const {
    const auto recode = recoder();
    stored_.read(box, reader, [&](const View& piece) {
      for_each_tile(piece.box, slab_shape(piece.box.size, kBlock),
                    [&](const Box& block) { (this->*recode)(piece.slice(block), valid, sink); });
    });
  }

  using Recoder = void (MaskedVolume::*)(const View&, const View*, PieceSink) const;
  [[nodiscard]] Recoder recoder() const {
    switch (stored_.info().encoding.dtype) {
      case DType::kBool:
      case DType::kUInt8:
        return &MaskedVolume::recode<uint8_t>;
      case DType::kInt8:
        return &MaskedVolume::recode<int8_t>;
      case DType::kUInt16:
        return &MaskedVolume::recode<uint16_t>;
      case DType::kInt16:
        return &MaskedVolume::recode<int16_t>;
      case DType::kUInt32:
        return &MaskedVolume::recode<uint32_t>;
      case DType::kInt32:
        return &MaskedVolume::recode<int32_t>;
      case DType::kUInt64:
        return &MaskedVolume::recode<uint64_t>;
      case DType::kInt64:
        return &MaskedVolume::recode<int64_t>;
      case DType::kFloat32:
        return &MaskedVolume::recode<float>;
      case DType::kFloat64:
        return &MaskedVolume::recode<double>;
      default:
        return &MaskedVolume::recode<uint16_t, uint16_t>;  // a float of 16 bits, as its bits
    }
  }

  template <typename T, typename Marked = Wider<T>>
  void recode(const View& block, const View* valid, PieceSink sink) const {
    std::array<T, kBlock> buffer;
    const std::span<T> stored(buffer.data(), gather(block, 0, block.data, buffer.data()));
    if (stored_.info().encoding.swapped) {
      for (T& value : stored) std::ranges::reverse(std::as_writable_bytes(std::span(&value, 1)));
    }
    const Flags is_kept = kept<T>(stored, block.box, valid);
    const auto deliver = [&]<typename Out>(Out mark, const auto* from) {
      std::array<Out, kBlock> out;
      for (size_t i = 0; i < stored.size(); ++i) out[i] = is_kept[i] != 0 ? static_cast<Out>(from[i]) : mark;
      sink({reinterpret_cast<const std::byte*>(out.data()), block.box, c_strides(block.box.size, sizeof(Out))});
    };
    if (!computes()) return deliver(value_of<Marked>(mark_), stored.data());
    std::array<float, kBlock> real;
    compute<T>(stored, block.box, real.data());
    deliver(value_of<float>(mark_), real.data());
  }

  template <typename T>
  Flags kept(std::span<const T> stored, const Box& box, const View* valid) const {
    Flags flags;
    flags.fill(1);
    if (valid != nullptr) gather(valid->slice(box), 0, valid->at(box.start), flags.data());
    if (valid != nullptr && rules_.alpha) {
      for_each_run(box, [&](int64_t channel, int64_t first, int64_t end, int64_t step) {
        for (int64_t i = first; channel == *rules_.alpha && i < end; i += step) flags[i] = 1;
      });
    }
    if (nodata_) {
      const T nodata = value_of<T>(*nodata_);
      for (size_t i = 0; i < stored.size(); ++i) flags[i] &= static_cast<uint8_t>(stored[i] != nodata);
    }
    for (size_t i = 0; range_ && i < stored.size(); ++i) {
      const auto value = static_cast<double>(stored[i]);
      flags[i] &= static_cast<uint8_t>(value < (*range_)[0] || value > (*range_)[1]);
    }
    return flags;
  }

  template <typename T>
  void compute(std::span<const T> stored, const Box& box, float* out) const {
    if constexpr (sizeof(T) <= 2) {
      if (!rules_.curve.empty()) {
        for (const T value : stored) *out++ = rules_.curve[static_cast<std::make_unsigned_t<T>>(value)];
        return;
      }
    }
    for_each_run(box, [&](int64_t channel, int64_t first, int64_t end, int64_t step) {
      constexpr double kMost = std::numeric_limits<float>::max();
      const Scale scale = rules_.channel_scales[channel];
      for (int64_t i = first; i < end; i += step) {
        out[i] = static_cast<float>(
            std::clamp(static_cast<double>(stored[i]) * scale.slope + scale.intercept, -kMost, kMost));
      }
    });
  }

  // Visits the elements of `box`, counted in C order, in evenly spaced runs of one channel.
  void for_each_run(const Box& box, FunctionRef<void(int64_t, int64_t, int64_t, int64_t)> visit) const {
    const int64_t count = box.size.product();
    if (channel_axis_ < 0) return visit(0, 0, count, 1);
    const int64_t first = box.start[channel_axis_];
    const int64_t channels = box.size[channel_axis_];
    const int64_t run = c_strides(box.size, 1)[channel_axis_];
    if (run == 1) {
      for (int64_t channel = 0; channel < channels; ++channel) visit(first + channel, channel, count, channels);
    } else {
      for (int64_t at = 0; at < count; at += run) visit(first + at / run % channels, at, at + run, 1);
    }
  }

  std::shared_ptr<Parts> parts_;
  const PixelRules& rules_;
  Volume& stored_;
  int channel_axis_;
  bool marks_;
  std::optional<Element> nodata_;  // in this machine's byte order
  std::optional<std::array<double, 2>> range_;
  Element mark_{};
};

}  // namespace

std::unique_ptr<Volume> make_masked_volume(Storage& storage, std::unique_ptr<Volume> stored, PixelRules rules) {
  auto parts = std::make_shared<Parts>(Parts{storage, std::move(stored), std::move(rules)});
  if (!parts->computes() && !parts->masks() && !parts->rules.nodata_range) return std::move(parts->stored);
  const size_t bytes = std::span(parts->rules.curve).size_bytes() + std::span(parts->rules.channel_scales).size_bytes();
  parts->share = storage.budget.reserve(static_cast<int64_t>(bytes), parts->stored->name());
  return std::make_unique<MaskedVolume>(std::move(parts), std::nullopt);
}

bool has_mask(const Volume& volume) {
  const auto* recoded = dynamic_cast<const MaskedVolume*>(&volume);
  return recoded != nullptr && recoded->hides_missing_voxels();
}

std::unique_ptr<Volume> mark_missing(std::unique_ptr<Volume> volume, std::optional<long double> nodata,
                                     bool heeds_tag) {
  const auto* recoded = dynamic_cast<const MaskedVolume*>(volume.get());
  // Computed values no longer show which stored one they came from.
  if (recoded == nullptr || !(recoded->hides_missing_voxels() || (nodata && recoded->computes()))) return volume;
  return recoded->marked(nodata, heeds_tag);
}

}  // namespace patchfeed
