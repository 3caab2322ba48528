#include "recipe/augment.h"

#include <bit>

#include "base/error.h"
#include "kernels/intensity.h"
#include "kernels/portable_math.h"

namespace patchfeed {
namespace {

using Kind = AugmentStep::Kind;

// By default the axes on which the window is longer than 1, so that slices stay slices.
Coords axes_of(const AugmentStep& step, const Coords& window) {
  Coords axes;
  for (int axis = 0; axis < window.rank(); ++axis) {
    if (step.axes != 0 ? (step.axes >> axis & 1U) != 0 : window[axis] > 1) axes.push_back(axis);
  }
  if (step.kind == Kind::kQuarterTurn && step.axes == 0 && axes.rank() > 2)
    return {*(axes.end() - 2), *(axes.end() - 1)};
  return axes;
}

double between(double low, double high, uint64_t word) { return low + (high - low) * unit(word); }

// As likely below 1 as above, where the range spans it.
double either_side_of_one(const AugmentStep& step, const RandomWords& words) {
  if (step.low >= 1 || step.high <= 1) return between(step.low, step.high, words[1]);
  return unit(words[2]) < 0.5 ? between(step.low, 1, words[1]) : between(1, step.high, words[1]);
}

// These two apply a change to the image that `matrix` already gives.
void stretch(Matrix& matrix, int64_t axis, double factor) {
  for (Point& row : matrix) row[axis] *= factor;
}

void turn(Matrix& matrix, int64_t first, int64_t second, double degrees) {
  const auto [cosine, sine] = cosine_and_sine(degrees);
  for (Point& row : matrix) {
    std::tie(row[first], row[second]) =
        std::pair(row[first] * cosine - row[second] * sine, row[first] * sine + row[second] * cosine);
  }
}

}  // namespace

void check_augment(const AugmentSpec& steps, const Coords& window) {
  for (const AugmentStep& step : steps) {
    if (step.axes >> window.rank() != 0) {
      fail(ErrorCode::kSpec, "augment: a step has axis {}; give axes from 0 to {}", std::bit_width(step.axes) - 1,
           window.rank() - 1);
    }
    const Coords axes = axes_of(step, window);
    if (step.kind == Kind::kRotate && step.axes != 0 && axes.rank() < 2) {
      fail(ErrorCode::kSpec, "augment.rotate.axes: one axis is no plane; give the two that turn into each other");
    }
    if (step.kind == Kind::kQuarterTurn &&
        (axes.rank() != 2 || window[static_cast<int>(axes[0])] != window[static_cast<int>(axes[1])])) {
      fail(ErrorCode::kSpec, "augment.rot90.axes: give two axes on which the window, {}, has the same length",
           shape_text(window));
    }
  }
}

Digest digest_of(const AugmentSpec& steps) {
  Digest digest;
  for (const AugmentStep& step : steps) {
    const std::array numbers{step.probability, step.low, step.high, step.channel_probability, step.spacing};
    digest.add(static_cast<int64_t>(step.kind)).add(std::as_bytes(std::span(numbers)));
    digest.add(int64_t{step.axes}).add(step.inverted ? 1 : 0);
    if (step.all) digest.add("all");
  }
  return digest;
}

int64_t count_views(std::span<const AugmentStep> steps, const Coords& window) {
  int64_t views = 1;
  for (const AugmentStep& step : steps) {
    if (step.all) views *= step.kind == Kind::kFlip ? 1 << axes_of(step, window).rank() : 4;
    views = std::min(views, kMaxViews + 1);
  }
  return views;
}

std::string first_warp(const AugmentSpec& steps) {
  for (const AugmentStep& step : steps) {
    if (!step.interpolates() || step.probability == 0) continue;
    if (step.kind == Kind::kElastic) return "elastic";
    return step.kind == Kind::kRotate ? "rotate" : "scale";
  }
  return "";
}

Coords Augmentation::window_axes(const Coords& window) const {
  const Matrix matrix = warp(window).matrix;
  Coords axes = window;
  for (int axis = 0; axis < window.rank(); ++axis) {
    for (int along = 0; along < window.rank(); ++along) {
      if (matrix[along][axis] > 0.5) axes[axis] = along;
      if (matrix[along][axis] < -0.5) axes[axis] = -1 - along;
    }
  }
  return axes;
}

Warp Augmentation::warp(const Coords& window) const {
  Warp warp;
  for (size_t number = 0; number < steps_.size(); ++number) {
    if (steps_[number].is_spatial()) add_spatial(number, window, warp);
  }
  return warp;
}

void Augmentation::add_spatial(size_t number, const Coords& window, Warp& warp) const {
  const AugmentStep& step = steps_[number];
  const Coords axes = axes_of(step, window);
  if (step.all) {
    const int64_t outcome = index_ / count_views(std::span(steps_).first(number), window);
    if (step.kind == Kind::kQuarterTurn)
      return turn(warp.matrix, axes[0], axes[1], 90 * static_cast<double>(outcome % 4));
    for (int i = 0; i < axes.rank(); ++i) stretch(warp.matrix, axes[i], (outcome >> i & 1) != 0 ? -1 : 1);
    return;
  }
  if (step.kind == Kind::kFlip) {
    for (const int64_t axis : axes) {
      if (unit(words(number, 1 + axis)[0]) < step.probability) stretch(warp.matrix, axis, -1);
    }
    return;
  }
  const RandomWords own = words(number, 0);
  if (unit(own[0]) >= step.probability) return;
  if (step.kind == Kind::kQuarterTurn) {
    turn(warp.matrix, axes[0], axes[1], 90 * static_cast<double>(1 + below(own[1], 3)));
  } else if (step.kind == Kind::kRotate) {
    int64_t plane = 0;
    for (int first = 0; first < axes.rank(); ++first) {
      for (int second = first + 1; second < axes.rank(); ++second) {
        turn(warp.matrix, axes[first], axes[second], between(step.low, step.high, words(number, ++plane)[1]));
      }
    }
  } else if (step.kind == Kind::kScale) {
    for (const int64_t axis : axes) stretch(warp.matrix, axis, between(step.low, step.high, own[1]));
  } else {
    warp.elastic = {0, step.spacing, step.high, own[1]};
    for (const int64_t axis : axes) warp.elastic->axes |= 1U << axis;
  }
}

void Augmentation::change_intensity(std::span<float> values, const Coords& shape, size_t source, int64_t channel,
                                    std::span<float> spare) const {
  for (size_t number = 0; number < steps_.size(); ++number) {
    const AugmentStep& step = steps_[number];
    if (step.is_spatial() || unit(words(number, 0)[0]) >= step.probability) continue;
    const RandomWords own = words(number, 1 + channel);
    if (unit(own[0]) >= step.channel_probability) continue;
    const double value = between(step.low, step.high, own[1]);
    if (step.kind == Kind::kNoise) add_noise(values, value, nth_word(own[3], static_cast<int64_t>(source)));
    if (step.kind == Kind::kBlur) blur(values, shape, value, spare);
    if (step.kind == Kind::kBrightness) change_brightness(values, value);
    if (step.kind == Kind::kContrast) change_contrast(values, either_side_of_one(step, own));
    if (step.kind == Kind::kGamma) change_gamma(values, either_side_of_one(step, own), step.inverted);
    if (step.kind == Kind::kLowResolution) lower_resolution(values, shape, value, spare);
  }
}

}  // namespace patchfeed
