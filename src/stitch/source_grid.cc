#include "stitch/source_grid.h"

#include <cmath>

namespace patchfeed {

std::pair<int64_t, int64_t> voxels_behind(const StitchPlan& plan, int axis, int64_t first, int64_t end) {
  const auto position = [&](int64_t index) {
    return std::clamp((static_cast<double>(index) - plan.grid.offset[axis]) / plan.grid.scale[axis],
                      static_cast<double>(plan.owned.start[axis]), static_cast<double>(plan.owned.end(axis) - 1));
  };
  const auto [low, high] = std::minmax({position(first), position(end - 1)});
  return {static_cast<int64_t>(low), static_cast<int64_t>(std::ceil(high)) + 1};
}

template <typename Value>
SourceBox<Value>::SourceBox(const StitchPlan& plan, const Box& box, bool nearest)
    : box_(box), strides_(box.size), needed_(box), taps_(box.rank()) {
  const GridMap& grid = plan.grid;
  int64_t stride = 1;
  for (int axis = box.rank() - 1; axis >= 0; --axis) {
    const int source_axis = grid.source_axis[axis];
    strides_[source_axis] = std::exchange(stride, stride * box.size[source_axis]);
    const auto first = static_cast<double>(plan.owned.start[axis]);
    const auto last = static_cast<double>(plan.owned.end(axis) - 1);
    int64_t low = plan.owned.end(axis);
    int64_t high = 0;
    for (int64_t index = box.start[source_axis]; index < box.end(source_axis); ++index) {
      const double exact = (static_cast<double>(index) - grid.offset[axis]) / grid.scale[axis];
      const double voxel = std::clamp(std::floor(exact + 0.5), 0.0, static_cast<double>(plan.shape[axis] - 1));
      const double at = std::clamp(nearest ? voxel : exact, first, last);
      const Tap& tap =
          taps_[axis].emplace_back(Tap{static_cast<int64_t>(at), at - std::floor(at), voxel >= first && voxel <= last});
      low = std::min(low, tap.low);
      high = std::max(high, tap.low + (tap.fraction > 0 ? 2 : 1));
    }
    needed_.start[axis] = low;
    needed_.size[axis] = high - low;
    for (Tap& tap : taps_[axis]) tap.low -= low;
  }
}

template <typename Value>
bool SourceBox<Value>::is_outside() const {
  return std::ranges::any_of(taps_,
                             [](const std::vector<Tap>& taps) { return std::ranges::none_of(taps, &Tap::inside); });
}

template <typename Value>
bool SourceBox<Value>::interpolates() const {
  return std::ranges::any_of(taps_, [](const std::vector<Tap>& taps) {
    return std::ranges::any_of(taps, [](const Tap& tap) { return tap.fraction > 0; });
  });
}

template <typename Value>
bool SourceBox<Value>::stays(int axis) const {
  const std::vector<Tap>& taps = taps_[axis];
  return std::ranges::all_of(
      taps, [&](const Tap& tap) { return tap.inside && tap.fraction == 0 && tap.low == &tap - taps.data(); });
}

template <typename Value>
bool SourceBox<Value>::is_as_needed() const {
  for (int axis = 0; axis < box_.rank(); ++axis) {
    if (!stays(axis)) return false;
  }
  return true;
}

template <typename Value>
void SourceBox<Value>::resample_axis(int axis, Coords& shape) {
  if (stays(axis)) return;
  const std::vector<Tap>& taps = taps_[axis];
  const int64_t inner = c_strides(shape, 1)[axis];
  const int64_t slab = inner * std::exchange(shape[axis], std::ssize(taps));
  spare_.resize(shape.product());
  Value* out = spare_.data();
  for (int64_t outer = 0; outer < std::ssize(values_); outer += slab) {
    for (const Tap& tap : taps) {
      const Value* low = &values_[outer + tap.low * inner];
      for (int64_t i = 0; i < inner; ++i) {
        *out++ = !tap.inside ? 0 : tap.fraction == 0 ? low[i] : part_way<Value>(low[i], low[i + inner], tap.fraction);
      }
    }
  }
  values_.swap(spare_);
}

template <typename Value>
std::vector<Value>& SourceBox<Value>::sample(Canvas& canvas, int64_t channel) {
  canvas.read(channel, needed_, values_);
  return resample();
}

template <typename Value>
std::vector<Value>& SourceBox<Value>::sample(std::span<const float> values) {
  values_.assign(values.begin(), values.end());
  return resample();
}

template <typename Value>
std::vector<Value>& SourceBox<Value>::resample() {
  Coords shape = needed_.size;
  for (int axis = 0; axis < shape.rank(); ++axis) resample_axis(axis, shape);
  return values_;
}

template <typename Value>
View SourceBox<Value>::view_of(const void* elements, int64_t element_size) const {
  View view{static_cast<const std::byte*>(elements), box_, strides_};
  for (int axis = 0; axis < box_.rank(); ++axis) view.strides[axis] *= element_size;
  return view;
}

template class SourceBox<double>;
template class SourceBox<long double>;

}  // namespace patchfeed
