#include <algorithm>

#include "recipe/steps/step.h"

namespace patchfeed {

extern const StepType kFlipStep, kRot90Step, kRotateStep, kScaleStep, kElasticStep, kNoiseStep, kBlurStep,
    kBrightnessStep, kContrastStep, kGammaStep, kLowResolutionStep, kShearStep, kTranslateStep, kShiftStep,
    kBiasFieldStep, kHueStep, kSaturationStep, kStainStep, kMorphologyStep, kDropComponentStep;

std::span<const StepType* const> step_types() {
  // New rows go last.
  static constexpr std::array kTypes{
      &kFlipStep,          &kRot90Step,      &kRotateStep,     &kScaleStep,      &kElasticStep,
      &kNoiseStep,         &kBlurStep,       &kBrightnessStep, &kContrastStep,   &kGammaStep,
      &kLowResolutionStep, &kShearStep,      &kTranslateStep,  &kShiftStep,      &kBiasFieldStep,
      &kHueStep,           &kSaturationStep, &kStainStep,      &kMorphologyStep, &kDropComponentStep,
  };
  return kTypes;
}

const StepType& step_type(std::string_view key) { return **std::ranges::find(step_types(), key, &StepType::key); }

AugmentStep default_step(std::string_view key) {
  const StepType& type = step_type(key);
  return {&type, type.probability, type.range.low, type.range.high};
}

}  // namespace patchfeed
