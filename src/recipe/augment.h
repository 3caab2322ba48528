#pragma once

#include <span>
#include <string>

#include "base/digest.h"
#include "recipe/steps/step.h"

namespace patchfeed {

// Throws kSpec if a step's axes do not suit windows of this shape.
void check_augment(const AugmentSpec& steps, const Window& window);
Digest digest_of(const AugmentSpec& steps);
// The combinations of the outcomes of the steps that have `all`; at most kMaxViews + 1.
int64_t count_views(std::span<const AugmentStep> steps, const Coords& window);
inline constexpr int64_t kMaxViews = 4096;
// The key of the first step that may do more to a window than flip and turn it; empty if there is none.
std::string first_warp(const AugmentSpec& steps);

// One sample's augmentation, drawn as docs/order.md defines it. `steps` is borrowed.
class Augmentation {
 public:
  Augmentation(const AugmentSpec& steps, uint64_t seed, int64_t epoch, int64_t index)
      : steps_(steps), seed_(seed), epoch_(epoch), index_(index) {}

  [[nodiscard]] Pose pose(const Window& window) const;
  // Where the steps only flip and turn: for each axis of the window, the subject's that it runs along, or -1 less that
  // if it runs backwards.
  [[nodiscard]] Coords window_axes(const Window& window) const;
  void change_color(const Rgb& rgb) const;
  // Changes one channel of a field of `source`. `spare` is as long as `values` if any step filters.
  void change_intensity(const Window& window, std::span<float> values, const Coords& shape, size_t source,
                        int64_t channel, std::span<float> spare) const;
  // Changes one channel of a field that has `perturb`.
  void change_labels(const LabelPatch& patch) const;

 private:
  [[nodiscard]] StepDraw draw_of(const AugmentStep& step, size_t number) const {
    return {step, seed_, epoch_, index_, static_cast<int64_t>(number)};
  }

  const AugmentSpec& steps_;
  uint64_t seed_;
  int64_t epoch_;
  int64_t index_;
};

}  // namespace patchfeed
