#include "recipe/augment.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "kernels/morphology.h"
#include "recipe/nnunet_preset.h"

namespace patchfeed {
namespace {

AugmentStep settled(const AugmentStep& step, const Window& window) {
  return step.of_nnunet ? suited_to(window, step) : step;
}

}  // namespace

void check_augment(const AugmentSpec& steps, const Window& window) {
  for (const AugmentStep& step : steps) {
    if (step.axes >> window.size.rank() != 0) {
      fail(ErrorCode::kSpec, "augment: a step has axis {}; give axes from 0 to {}", std::bit_width(step.axes) - 1,
           window.size.rank() - 1);
    }
    if (step.type->check != nullptr) step.type->check(step, window);
  }
}

// Saved state holds it. A key that a later release adds may enter only where it departs from its default.
Digest digest_of(const AugmentSpec& steps) {
  Digest digest;
  for (const AugmentStep& step : steps) {
    const std::array numbers{step.probability, step.low, step.high, step.channel_probability, step.spacing};
    const int64_t row = std::ranges::find(step_types(), step.type) - step_types().begin();
    digest.add(row).add(std::as_bytes(std::span(numbers)));
    digest.add(int64_t{step.axes}).add(step.inverted ? 1 : 0);
    if (step.all) digest.add("all");
    if (step.shared) digest.add("shared");
    if (step.per_axis) digest.add("per_axis");
    if (step.white > 0) digest.add("white").add(std::bit_cast<int64_t>(step.white));
  }
  return digest;
}

int64_t count_views(std::span<const AugmentStep> steps, const Coords& window) {
  int64_t views = 1;
  for (const AugmentStep& step : steps) {
    if (step.all) views = std::min(views * step.type->outcomes(step, {window}), kMaxViews + 1);
  }
  return views;
}

std::string first_warp(const AugmentSpec& steps) {
  for (const AugmentStep& step : steps) {
    if (step.interpolates() && step.probability > 0) return std::string(step.type->key);
  }
  return "";
}

Coords Augmentation::window_axes(const Window& window) const {
  const Matrix matrix = pose(window).warp.matrix;
  Coords axes = window.size;
  for (int axis = 0; axis < axes.rank(); ++axis) {
    for (int along = 0; along < axes.rank(); ++along) {
      if (matrix[along][axis] > 0.5) axes[axis] = along;
      if (matrix[along][axis] < -0.5) axes[axis] = -1 - along;
    }
  }
  return axes;
}

Pose Augmentation::pose(const Window& window) const {
  Pose pose{.voxel = window.voxel};
  const auto take = [&](size_t number) {
    const AugmentStep step = settled(steps_[number], window);
    StepDraw own = draw_of(step, number);
    if (step.all) own.outcome = index_ / count_views(std::span(steps_).first(number), window.size);
    step.type->move(own, window, pose);
  };
  // The elastic warp acts on the finished image, wherever it is listed.
  std::optional<size_t> elastic;
  for (size_t number = 0; number < steps_.size(); ++number) {
    if (steps_[number].type->key == "elastic") {
      elastic = number;
    } else if (steps_[number].is_spatial()) {
      take(number);
    }
  }
  if (elastic) take(*elastic);
  return pose;
}

void Augmentation::change_color(const Rgb& rgb) const {
  for (size_t number = 0; number < steps_.size(); ++number) {
    const StepDraw own = draw_of(steps_[number], number);
    if (own.step.changes_color() && own.applies()) own.step.type->recolor(own, rgb);
  }
}

void Augmentation::change_intensity(const Window& window, std::span<float> values, const Coords& shape, size_t source,
                                    int64_t channel, std::span<float> spare) const {
  for (size_t number = 0; number < steps_.size(); ++number) {
    const StepDraw own = draw_of(steps_[number], number);
    if (own.step.type->change == nullptr || !own.applies()) continue;
    const RandomWords of_channel = own.words(1 + channel);
    if (unit(of_channel[0]) >= own.step.channel_probability) continue;
    const uint64_t key = nth_word(of_channel[3], static_cast<int64_t>(source));
    const RandomWords words = own.step.shared ? own.words(0) : of_channel;
    own.step.type->change(settled(own.step, window), {values, shape, spare, key, words, own.between(words[1])});
  }
}

void Augmentation::change_labels(const LabelPatch& patch) const {
  for (size_t number = 0; number < steps_.size(); ++number) {
    const StepDraw own = draw_of(steps_[number], number);
    if (!own.step.changes_labels() || !own.applies()) continue;
    const std::vector<ClassBox> classes = find_classes(patch);
    // A class that grows takes voxels from the others, so their order is drawn too.
    std::vector<std::pair<uint64_t, int64_t>> order;
    for (int64_t nth = 0; nth < std::ssize(classes); ++nth) {
      const RandomWords words = own.words(1 + nth);
      if (unit(words[0]) < own.step.channel_probability) order.emplace_back(words[3], nth);
    }
    std::ranges::sort(order);
    for (const auto& [turn, nth] : order) {
      const RandomWords words = own.words(1 + nth);
      own.step.type->relabel({patch, classes[nth], words, own.between(words[1])});
    }
  }
}

}  // namespace patchfeed
