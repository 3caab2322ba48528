#include "formats/dicom/image_volume.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

namespace patchfeed::dicom {
namespace {

using ConvertRow = void (*)(const std::byte* in, int64_t count, const ValueRule& rule, std::byte* out);

template <typename Stored>
Stored used_bits(Stored stored, int left, int right, Stored flipped) {
  if constexpr (std::is_integral_v<Stored>) {
    const auto raised = static_cast<Stored>(static_cast<uint32_t>(stored) << left);
    return static_cast<Stored>((raised >> right) ^ flipped);
  } else {
    return stored;
  }
}

// `Out` is Stored, or float to apply the rescale.
template <typename Stored, typename Out, bool kRescales>
void convert_row(const std::byte* in, int64_t count, const ValueRule& rule, std::byte* out) {
  const int right = 8 * static_cast<int>(sizeof(Stored)) - rule.bits;
  const int left = right - rule.lowest_bit;
  const int64_t ones = rule.is_signed ? -1 : (int64_t{1} << std::min<int>(rule.bits, 32)) - 1;
  const auto flipped = static_cast<Stored>(rule.is_inverted ? ones : 0);
  const double slope = rule.slope;
  const double intercept = rule.intercept;
  // In blocks of a fixed length, which compilers turn into SIMD.
  constexpr int64_t kBlock = 32;
  std::array<Stored, kBlock> stored{};
  std::array<Out, kBlock> values;
  const auto convert = [&](int64_t first, int64_t length) {
    std::memcpy(stored.data(), in + first * sizeof(Stored), length * sizeof(Stored));
    for (int64_t i = 0; i < kBlock; ++i) {
      const Stored value = used_bits(stored[i], left, right, flipped);
      values[i] = kRescales ? static_cast<Out>(value * slope + intercept) : static_cast<Out>(value);
    }
    std::memcpy(out + first * sizeof(Out), values.data(), length * sizeof(Out));
  };
  int64_t first = 0;
  for (; first + kBlock <= count; first += kBlock) convert(first, kBlock);
  if (first < count) convert(first, count - first);
}

template <typename Stored>
ConvertRow converter(bool rescales) {
  return rescales ? convert_row<Stored, float, true> : convert_row<Stored, Stored, false>;
}

ConvertRow converter_for(DType stored, bool is_signed, bool rescales) {
  if (stored == DType::kFloat32) return converter<float>(rescales);
  if (stored == DType::kFloat64) return converter<double>(rescales);
  if (size_of(stored) == 1) return is_signed ? converter<int8_t>(rescales) : converter<uint8_t>(rescales);
  if (size_of(stored) == 2) return is_signed ? converter<int16_t>(rescales) : converter<uint16_t>(rescales);
  return is_signed ? converter<int32_t>(rescales) : converter<uint32_t>(rescales);
}

class ImageVolume final : public Volume {
 public:
  // With one rule for all frames, the encoding's scale does the rescaling.
  ImageVolume(const ArrayInfo& info, std::unique_ptr<Volume> frames, std::vector<ValueRule> rules, uint64_t series)
      : Volume(frames->name(), info, frames->version()),
        frames_(std::move(frames)),
        rules_(std::move(rules)),
        outer_rank_(info.shape.rank() - frames_->info().shape.rank() + 1),
        series_(series) {}

  [[nodiscard]] uint64_t series() const { return series_; }

  bool prepare(Heartbeat heartbeat) override { return frames_->prepare(heartbeat); }

  void read(const Box& box, Reader& reader, PieceSink sink) const override {
    for_each_frame(box, [&](const Box& part, const Box& in_frames) {
      const ValueRule& rule = rules_[rules_.size() == 1 ? 0 : in_frames.start[0]];
      const bool is_as_stored =
          rules_.size() == 1 && !rule.is_inverted && rule.bits == 8 * size_of(frames_->info().encoding.dtype);
      const auto hand_on = [&](const View& piece) {
        View seen{piece.data, part, Coords::filled(part.rank(), 0)};
        for (int axis = 1; axis < piece.box.rank(); ++axis) {
          seen.box.start[outer_rank_ + axis - 1] = piece.box.start[axis];
          seen.box.size[outer_rank_ + axis - 1] = piece.box.size[axis];
          seen.strides[outer_rank_ + axis - 1] = piece.strides[axis];
        }
        sink(seen);
      };
      frames_->read(in_frames, reader,
                    [&](const View& piece) { is_as_stored ? hand_on(piece) : convert(piece, rule, hand_on); });
    });
  }

  void plan(const Box& box, ReadPlan& plan) const override {
    for_each_frame(box, [&](const Box&, const Box& in_frames) { frames_->plan(in_frames, plan); });
  }

  [[nodiscard]] bool warm(int threads, Heartbeat heartbeat) const override { return frames_->warm(threads, heartbeat); }
  [[nodiscard]] int64_t mappable_bytes() const override { return frames_->mappable_bytes(); }
  [[nodiscard]] int64_t working_bytes() const override { return frames_->working_bytes(); }

 private:
  // Visits the part of `box` in each frame, and the same in the frames' own array.
  void for_each_frame(const Box& box, FunctionRef<void(const Box&, const Box&)> visit) const {
    if (box.empty()) return;
    Coords one_frame = box.size;
    for (int axis = 0; axis < outer_rank_; ++axis) one_frame[axis] = 1;
    for_each_tile(box, one_frame, [&](const Box& part) {
      Box in_frames{{0}, {1}};
      for (int axis = 0; axis < part.rank(); ++axis) {
        if (axis < outer_rank_) {
          in_frames.start[0] = in_frames.start[0] * info().shape[axis] + part.start[axis];
        } else {
          in_frames.start.push_back(part.start[axis]);
          in_frames.size.push_back(part.size[axis]);
        }
      }
      visit(part, in_frames);
    });
  }

  // A frame's samples are contiguous on its last axis.
  void convert(const View& piece, const ValueRule& rule, PieceSink sink) const {
    const ConvertRow convert_run = converter_for(frames_->info().encoding.dtype, rule.is_signed, rules_.size() > 1);
    const int64_t size = size_of(info().encoding.dtype);
    const int last = piece.box.rank() - 1;
    alignas(8) std::array<std::byte, size_t{32} << 10> buffer;
    for_each_tile(piece.box, slab_shape(piece.box.size, std::ssize(buffer) / size), [&](const Box& block) {
      const MutableView out{buffer.data(), block, c_strides(block.size, size)};
      const std::byte* const in = piece.at(block.start);
      const int64_t runs = last == 2 ? 1 : block.size[2];
      for (int64_t row = 0; row < block.size[1]; ++row) {
        for (int64_t run = 0; run < runs; ++run) {
          convert_run(in + row * piece.strides[1] + run * piece.strides[2], block.size[last], rule,
                      out.data + row * out.strides[1] + run * out.strides[2]);
        }
      }
      sink({out.data, out.box, out.strides});
    });
  }

  std::unique_ptr<Volume> frames_;
  std::vector<ValueRule> rules_;
  int outer_rank_;
  uint64_t series_;
};

}  // namespace

std::unique_ptr<Volume> make_image_volume(ArrayInfo info, std::unique_ptr<Volume> frames, std::vector<ValueRule> rules,
                                          uint64_t series) {
  const ArrayInfo& stored = frames->info();
  const ValueRule first = rules.front();
  info.encoding = {DType::kFloat32};
  if (std::ranges::count(rules, first) == std::ssize(rules)) {
    rules = std::vector{first};
    info.encoding = stored.encoding;
    if (first.slope != 1 || first.intercept != 0) info.encoding.scale = Scale{first.slope, first.intercept};
  }
  info.access = stored.access;
  info.codec = stored.codec;
  info.chunk = info.shape;
  for (int axis = 0; axis <= info.shape.rank() - stored.shape.rank(); ++axis) info.chunk[axis] = 1;
  info.held_bytes = stored.held_bytes + std::ssize(rules) * static_cast<int64_t>(sizeof(ValueRule));
  return std::make_unique<ImageVolume>(info, std::move(frames), std::move(rules), series);
}

uint64_t series_of(const Volume& volume) {
  const auto* image = dynamic_cast<const ImageVolume*>(&volume);
  return image == nullptr ? 0 : image->series();
}

}  // namespace patchfeed::dicom
