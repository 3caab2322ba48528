#pragma once

#include <vector>

namespace patchfeed {

struct AugmentStep {
  // Saved state holds these numbers.
  enum class Kind {
    kFlip,
    kQuarterTurn,
    kRotate,
    kScale,
    kElastic,
    kNoise,
    kBlur,
    kBrightness,
    kContrast,
    kGamma,
    kLowResolution,
  };

  Kind kind = Kind::kFlip;
  double probability = 1;
  double low = 0;  // the range of its one parameter; for elastic, both are the magnitude
  double high = 0;
  double channel_probability = 1;
  unsigned axes = 0;  // a bit for each; none for the default
  double spacing = 0;
  bool inverted = false;
  bool all = false;  // consecutive samples count through its outcomes, and none is drawn

  [[nodiscard]] bool is_spatial() const { return kind <= Kind::kElastic; }
  [[nodiscard]] bool interpolates() const { return kind >= Kind::kRotate && kind <= Kind::kElastic; }
  [[nodiscard]] bool filters() const { return kind == Kind::kBlur || kind == Kind::kLowResolution; }
};

using AugmentSpec = std::vector<AugmentStep>;

}  // namespace patchfeed
