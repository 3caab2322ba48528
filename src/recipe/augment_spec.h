#pragma once

#include <vector>

namespace patchfeed {

struct StepType;

struct AugmentStep {
  const StepType* type = nullptr;  // a row of step_types()
  double probability = 1;
  double low = 0;  // the range of its one parameter; for elastic, both are the magnitude
  double high = 0;
  double channel_probability = 1;  // or a class's, for a step that changes labels
  unsigned axes = 0;               // a bit for each; none for the default
  double spacing = 0;
  double white = 0;  // 0 for the default
  bool inverted = false;
  bool shared = false;     // all channels have one parameter
  bool per_axis = false;   // each axis has its own
  bool all = false;        // consecutive samples count through its outcomes, and none is drawn
  bool of_nnunet = false;  // its axes and range follow the window, by that preset's rules

  [[nodiscard]] bool is_spatial() const;
  // It may do more than flip and turn a window.
  [[nodiscard]] bool interpolates() const;
  [[nodiscard]] bool changes_color() const;
  [[nodiscard]] bool changes_labels() const;
  // Colour counts too.
  [[nodiscard]] bool changes_intensity() const { return !is_spatial() && !changes_labels(); }
};

using AugmentSpec = std::vector<AugmentStep>;

}  // namespace patchfeed
