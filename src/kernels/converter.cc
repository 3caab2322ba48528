#include "kernels/converter.h"

#include <hwy/cache_control.h>

#include <cmath>
#include <cstdlib>
#include <cstring>

namespace patchfeed {
namespace {

// Chained stages pass blocks this long through the first-level cache.
constexpr int64_t kBlockElements = 1024;

bool holds_all_values(DType to, DType from) {
  const char from_kind = kind_of(from);
  const char to_kind = kind_of(to);
  if (to_kind == 'f') return to != DType::kBFloat16 && size_of(to) > size_of(from);
  return from_kind != 'f' && size_of(to) > size_of(from) && (to_kind == 'i' || from_kind != 'i');
}

struct Axis {
  int64_t length = 1;
  int64_t source_stride = 0;
  int64_t target_stride = 0;
};

// A copy's axes without those of length 1, joined where both sides are contiguous, and with at least two.
class CopyAxes {
 public:
  CopyAxes(const View& source, const MutableView& target, int64_t source_size, int64_t target_size) {
    for (int i = source.box.rank() - 1; i >= 0; --i) {
      const Axis axis{source.box.size[i], source.strides[i], target.strides[i]};
      if (axis.length == 1) continue;
      Axis& inner = axes_[std::max(count_, 1) - 1];
      if (count_ > 0 && axis.source_stride == inner.length * inner.source_stride &&
          axis.target_stride == inner.length * inner.target_stride) {
        inner.length *= axis.length;
      } else {
        axes_[count_++] = axis;
      }
    }
    if (count_ == 0) axes_[0] = {1, source_size, target_size};
    // In a transposed copy, run along the source unless the target offers a run worth having.
    if (axes_[0].source_stride != source_size && (axes_[0].target_stride != target_size || axes_[0].length < 16)) {
      for (int i = 1; i < count_; ++i) {
        if (axes_[i].source_stride == source_size && axes_[i].length > axes_[0].length) std::swap(axes_[0], axes_[i]);
      }
    }
    count_ = std::max(count_, 2);
  }

  [[nodiscard]] int count() const { return count_; }
  // Innermost first.
  const Axis& operator[](int i) const { return axes_[i]; }

 private:
  std::array<Axis, kMaxRank> axes_{};
  int count_ = 0;
};

template <typename Visit>
bool for_each_plane(const CopyAxes& axes, int axis, const std::byte* source, std::byte* target, const Visit& visit) {
  if (axis == 1) return visit(source, target);
  bool exact = true;
  for (int64_t i = 0; i < axes[axis].length; ++i) {
    exact &= for_each_plane(axes, axis - 1, source + i * axes[axis].source_stride,
                            target + i * axes[axis].target_stride, visit);
  }
  return exact;
}

bool convert_one(const void* value, DType from, void* result, DType to, bool must_be_exact) {
  const Rows one{static_cast<const std::byte*>(value), 0, static_cast<std::byte*>(result), 0, 1, 1};
  return scalar_convert_kernel(from, to, must_be_exact)(one);
}

// `value` is one that a double or a 64-bit integer holds.
bool convert_number(long double value, void* result, DType to, bool must_be_exact) {
  const auto real = static_cast<double>(value);
  if (real == value || !(value >= -0x1p63L && value < 0x1p64L)) {
    return convert_one(&real, DType::kFloat64, result, to, must_be_exact);
  }
  const uint64_t bits = value < 0 ? static_cast<uint64_t>(static_cast<int64_t>(value)) : static_cast<uint64_t>(value);
  return convert_one(&bits, value < 0 ? DType::kInt64 : DType::kUInt64, result, to, must_be_exact);
}

}  // namespace

Converter::Converter(const Encoding& from, DType to, bool must_be_exact, bool bypass_cache)
    : source_size_(size_of(from.dtype)),
      target_size_(size_of(to)),
      scale_(from.scale.value_or(Scale{})),
      bypass_cache_(bypass_cache) {
  if (from.swapped && source_size_ > 1) stages_[stage_count_++] = {simd_swap_kernel(source_size_), source_size_};
  if (from.scale) {
    const Kernel simd = simd_scale_kernel(from.dtype);
    stages_[stage_count_++] = {simd != nullptr ? simd : scalar_scale_kernel(from.dtype), sizeof(float)};
  }
  const DType value = from.scale ? DType::kFloat32 : from.dtype;
  // A stored bool may be any non-zero byte.
  if (value != to || to == DType::kBool) {
    const bool checked = must_be_exact && !holds_all_values(to, value);
    const Kernel simd = checked ? nullptr : simd_convert_kernel(value, to);
    stages_[stage_count_++] = {simd != nullptr ? simd : scalar_convert_kernel(value, to, checked), target_size_};
  }
}

bool Converter::copy(const View& source, const MutableView& target) const {
  if (source.box.empty()) return true;
  const CopyAxes axes(source, target, source_size_, target_size_);
  const auto copy_plane = [&](const std::byte* from, std::byte* to) {
    return copy_rows({from, axes[1].source_stride, to, axes[1].target_stride, axes[1].length, axes[0].length,
                      axes[0].source_stride, axes[0].target_stride, scale_, axes[2].source_stride,
                      axes[2].target_stride, bypass_cache_, source.is_warm});
  };
  const bool exact = for_each_plane(axes, axes.count() - 1, source.data, target.data, copy_plane);
  // Such stores are not ordered before whatever tells another thread that they are done.
  if (bypass_cache_) hwy::FlushStream();
  return exact;
}

bool Converter::copy_rows(const Rows& rows) const {
  const bool adjacent = rows.source_step == source_size_ && rows.target_step == target_size_;
  if (stage_count_ == 0) return (adjacent ? simd_copy_kernel : strided_copy_kernel)(source_size_)(rows);
  if (stage_count_ == 1 && adjacent) return stages_[0].kernel(rows);

  const int64_t length = std::min(rows.length, kBlockElements);
  const int64_t count = kBlockElements / length;
  bool exact = true;
  for (int64_t row = 0; row < rows.count; row += count) {
    for (int64_t i = 0; i < rows.length; i += length) {
      Rows block = rows;
      block.bypass_cache = false;
      block.next_source = rows.length == length ? count * rows.source_pitch : 0;
      block.next_target = rows.length == length ? count * rows.target_pitch : 0;
      block.source += row * rows.source_pitch + i * rows.source_step;
      block.target += row * rows.target_pitch + i * rows.target_step;
      block.count = std::min(count, rows.count - row);
      block.length = std::min(length, rows.length - i);
      exact &= copy_through_buffers(block);
    }
  }
  return exact;
}

bool Converter::copy_through_buffers(const Rows& rows) const {
  std::array<Stage, 5> chain{};
  size_t length = 0;
  if (rows.source_step != source_size_) chain[length++] = {strided_copy_kernel(source_size_), source_size_};
  for (size_t i = 0; i < stage_count_; ++i) chain[length++] = stages_[i];
  if (rows.target_step != target_size_) chain[length++] = {strided_copy_kernel(target_size_), target_size_};

  alignas(64) std::array<std::array<std::byte, kBlockElements * 8>, 2> buffers;
  Rows hop = rows;
  bool exact = true;
  for (size_t i = 0; i < length; ++i) {
    const bool last = i + 1 == length;
    hop.target = last ? rows.target : buffers[i % 2].data();
    hop.target_step = last ? rows.target_step : chain[i].output_size;
    hop.target_pitch = last ? rows.target_pitch : rows.length * chain[i].output_size;
    hop.next_target = last ? rows.next_target : 0;
    exact &= chain[i].kernel(hop);
    hop.next_source = 0;
    hop.source = hop.target;
    hop.source_step = hop.target_step;
    hop.source_pitch = hop.target_pitch;
  }
  return exact;
}

bool can_hold(DType dtype, long double value) {
  uint64_t converted = 0;
  if (convert_number(value, &converted, dtype, true)) return true;
  double back = 0;
  convert_one(&converted, dtype, &back, DType::kFloat64, false);
  return kind_of(dtype) == 'f' && std::abs(value) <= std::max(1.0, std::abs(back) * 1.01);
}

uint64_t element_of(DType dtype, long double value) {
  uint64_t element = 0;
  convert_number(value, &element, dtype, false);
  return element;
}

void fill(const MutableView& target, DType dtype, long double value) {
  const uint64_t element = element_of(dtype, value);
  const int64_t size = size_of(dtype);
  const View same{reinterpret_cast<const std::byte*>(&element), target.box, Coords::filled(target.box.rank(), 0)};
  if (target.box.empty()) return;
  const CopyAxes axes(same, target, size, size);
  for_each_plane(axes, axes.count() - 1, same.data, target.data, [&](const std::byte* from, std::byte* to) {
    if (element != 0 || axes[0].target_stride != size) {
      return strided_copy_kernel(size)(
          {from, 0, to, axes[1].target_stride, axes[1].length, axes[0].length, 0, axes[0].target_stride});
    }
    for (int64_t row = 0; row < axes[1].length; ++row) {
      std::memset(to + row * axes[1].target_stride, 0, axes[0].length * size);
    }
    return true;
  });
}

}  // namespace patchfeed
