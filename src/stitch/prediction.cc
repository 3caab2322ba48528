#include "stitch/prediction.h"

#include <cmath>

#include "base/error.h"
#include "kernels/converter.h"

namespace patchfeed {

int64_t channels_in(const std::vector<int64_t>& shape, int64_t rows, const Coords& window) {
  const auto is_long = [](int64_t length) { return length != 1; };
  std::vector<int64_t> expected;
  std::copy_if(window.begin(), window.end(), std::back_inserter(expected), is_long);
  std::vector<int64_t> given;
  if (!shape.empty()) std::copy_if(shape.begin() + 1, shape.end(), std::back_inserter(given), is_long);
  const int64_t channels = given.size() > expected.size() ? given.front() : 1;
  if (channels > 1) expected.insert(expected.begin(), channels);
  if (shape.empty() || shape[0] != rows || given != expected) {
    fail(ErrorCode::kUsage, "a prediction of shape {} does not fit {} windows of {}; give [rows, channels, *window]",
         shape_text(Coords(std::span(shape).first(std::min<size_t>(shape.size(), kMaxRank)))), rows,
         shape_text(window));
  }
  return channels;
}

PredictedWindow::PredictedWindow(const std::byte* values, DType dtype, int64_t channels, const Coords& center,
                                 const Coords& size, std::span<const int64_t> axes)
    : first_{values, {center, size}, Coords::filled(size.rank(), 0)}, dtype_(dtype), channels_(channels) {
  const Coords strides = c_strides(size, size_of(dtype));
  for (int axis = 0; axis < size.rank(); ++axis) {
    first_.box.start[axis] = std::clamp(center[axis], -kMaxCount, kMaxCount) - size[axis] / 2;
    const int64_t given = axes.empty() ? axis : axes[axis];
    const auto along = static_cast<int>(std::min<int64_t>(given < 0 ? -1 - given : given, kMaxRank));
    if (along >= size.rank() || size[along] != size[axis] || first_.strides[along] != 0) {
      fail(ErrorCode::kUsage, "the batch's window_axes are no flips and turns; pass it as the loader gave it");
    }
    first_.strides[along] = given < 0 ? -strides[axis] : strides[axis];
    if (given < 0) first_.data += (size[axis] - 1) * strides[axis];
  }
}

View PredictedWindow::channel(int64_t number) const {
  return {first_.data + number * box().size.product() * size_of(dtype_), box(), first_.strides};
}

bool PredictedWindow::has_nan(const Box& part) const {
  const Box inside = intersect(box(), part);
  if (kind_of(dtype_) != 'f' || inside.empty()) return false;
  const Converter to_float({dtype_}, DType::kFloat32, false);
  std::vector<float> values(inside.size.product());
  const MutableView target{reinterpret_cast<std::byte*>(values.data()), inside, c_strides(inside.size, sizeof(float))};
  for (int64_t number = 0; number < channels_; ++number) {
    (void)to_float.copy(channel(number).slice(inside), target);
    if (std::ranges::any_of(values, [](float value) { return std::isnan(value); })) return true;
  }
  return false;
}

}  // namespace patchfeed
