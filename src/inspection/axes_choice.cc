#include "inspection/axes_choice.h"

#include <algorithm>

namespace patchfeed {
namespace {

// ImageJ shows no more channels than this together.
constexpr int64_t kMostImageJChannels = 7;

AxisKind kind_at(const ArrayInfo& info, int axis) {
  return info.axes.empty() ? AxisKind::kUnknown : info.axes[axis].kind;
}

bool names_no_axis(const ArrayInfo& info) {
  return !info.channel_axis &&
         std::ranges::all_of(info.axes, [](const NamedAxis& axis) { return axis.kind == AxisKind::kUnknown; });
}

std::string letters_for(int rank, std::optional<int> channel_axis) {
  std::string letters = std::string("stuvwzyx").substr(kMaxRank - rank + (channel_axis ? 1 : 0));
  if (channel_axis) letters.insert(letters.begin() + *channel_axis, 'c');
  return letters;
}

// An array's description, with the channel axis that init gives it.
struct Seen {
  explicit Seen(const Examined& examined) : info(examined.info()), channel_axis(info.channel_axis) {
    // An axis is unused only if it is so in all subjects.
    for (const ValueSample& sample : examined.samples) {
      for (int axis = 0; axis < shape.rank() && sample.info->shape.rank() == shape.rank(); ++axis) {
        is_unused[axis] = is_unused[axis] && sample.info->shape[axis] == 1;
      }
    }
  }

  // Without the channel, and without unused axes before the others.
  [[nodiscard]] std::vector<int> own_axes() const {
    std::vector<int> axes;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (axis != channel_axis) axes.push_back(axis);
    }
    while (axes.size() > 2 && is_unused[axes.front()]) axes.erase(axes.begin());
    return axes;
  }
  [[nodiscard]] bool has_time() const {
    return std::ranges::any_of(own_axes(), [&](int axis) { return kind_at(info, axis) == AxisKind::kTime; });
  }
  // A further axis that has no name is the channel.
  [[nodiscard]] int rank() const { return std::min(static_cast<int>(own_axes().size()), has_time() ? 4 : 3); }
  [[nodiscard]] std::string letters() const {
    return channel_axis == info.channel_axis ? "" : letters_for(shape.rank(), channel_axis);
  }
  [[nodiscard]] bool may_end_in_colours() const {
    const int last = shape.rank() - 1;
    return names_no_axis(info) && !info.affine && last >= 2 && shape[last] <= 4 && shape[last - 1] > 4 && shape[0] > 4;
  }

  const ArrayInfo& info;
  const Coords& shape = info.shape;
  std::optional<int> channel_axis;
  std::vector<bool> is_unused = std::vector<bool>(kMaxRank, true);
};

// ImageJ's writers call the planes of a plain stack channels.
bool calls_slices_channels(const Seen& one) {
  return one.shape.rank() == 3 && one.channel_axis == 0 && one.info.segments.empty() && one.shape[0] > 1;
}

void settle_with_label(Seen& image, Seen& label, const Examined& examined) {
  const bool is_one_hot = std::ranges::all_of(examined.samples, [](const ValueSample& one) {
    return !one.values.empty() && (*one.values.rbegin() <= 1 || *one.values.rbegin() == 255);
  });
  if (image.shape == label.shape && (calls_slices_channels(image) || calls_slices_channels(label)) &&
      (image.shape[0] > 4 || !is_one_hot || !label.channel_axis)) {
    image.channel_axis.reset();
    label.channel_axis.reset();
    return;
  }
  const int last = image.shape.rank() - 1;
  if (label.may_end_in_colours() && label.shape.rank() == image.shape.rank() &&
      (image.may_end_in_colours() || image.channel_axis == last)) {
    label.channel_axis = last;
    image.channel_axis = last;
    return;
  }
  // Where the label's shape is the image's less its last axis, that is the channel.
  const Coords& own = label.shape;
  if (!image.channel_axis && kind_at(image.info, 0) != AxisKind::kTime && last == own.rank() &&
      std::equal(own.begin(), own.end(), image.shape.begin()) &&
      !std::equal(own.begin(), own.end(), image.shape.begin() + 1)) {
    image.channel_axis = last;
  }
}

}  // namespace

AxesChoice choose_axes(const Examined& image, const Examined* label, int64_t channels) {
  Seen seen(image);
  if (!seen.channel_axis && channels > 1 && seen.shape.rank() == 4 && seen.shape[0] == channels && seen.has_time())
    seen.channel_axis = 0;
  if (label == nullptr || label->samples.front().is_drawing || label->info().is_cropped) {
    if (seen.may_end_in_colours()) seen.channel_axis = seen.shape.rank() - 1;
    if (calls_slices_channels(seen) && seen.info.format.starts_with("ImageJ") && seen.shape[0] > kMostImageJChannels)
      seen.channel_axis.reset();
    return {seen.rank(), seen.letters()};
  }
  Seen own(*label);
  settle_with_label(seen, own, *label);
  // An axis with no name that the label lacks is the channel. One of space or time is not.
  const bool is_named =
      std::ranges::all_of(seen.own_axes(), [&](int axis) { return kind_at(seen.info, axis) != AxisKind::kUnknown; });
  return {is_named ? seen.rank() : std::min(seen.rank(), own.rank()), seen.letters(), own.letters()};
}

}  // namespace patchfeed
