#pragma once

#include <patchfeed/batch.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

// A small stand-in for a network: softmax regression on a 5 x 5 grid of voxels from each of the three patches.
class Classifier {
 public:
  struct Score {
    double loss = 0;
    double correct = 0;
    double rows = 0;
  };

  // One step of gradient descent for each row, scored before the step.
  void train(const patchfeed::Batch& batch, Score& score) {
    const std::array patches{batch["patch25"], batch["patch51"], batch["patch75"]};
    const auto targets = batch["target"].values<const int64_t>();
    const auto valid = batch["valid"].values<const bool>();
    for (int64_t row = 0; row < batch.size(); ++row) {
      if (valid[row]) step(features_of(patches, row), targets[row], score);
    }
  }

 private:
  static constexpr int64_t kGrid = 5;
  static constexpr int64_t kFeatures = 3 * kGrid * kGrid + 1;
  static constexpr int64_t kClasses = 128;
  static constexpr float kRate = 0.01F;
  using Features = std::array<float, kFeatures>;
  using PerClass = std::array<float, kClasses>;

  static Features features_of(const std::array<patchfeed::Tensor, 3>& patches, int64_t row) {
    Features features{1};  // the bias
    size_t next = 1;
    for (const patchfeed::Tensor& patch : patches) {
      const int64_t side = patch.shape().back();
      const auto voxels = patch.values<const float>().subspan(row * side * side, side * side);
      for (int64_t y = 0; y < kGrid; ++y) {
        for (int64_t x = 0; x < kGrid; ++x) {
          features[next++] =
              (voxels[(2 * y + 1) * side / (2 * kGrid) * side + (2 * x + 1) * side / (2 * kGrid)] - 80) / 40;
        }
      }
    }
    return features;
  }

  void step(const Features& features, int64_t target, Score& score) {
    PerClass odds{};
    for (int64_t f = 0; f < kFeatures; ++f) {
      for (int64_t c = 0; c < kClasses; ++c) odds[c] += weights_[f][c] * features[f];
    }
    const int64_t guess = std::ranges::max_element(odds) - odds.begin();
    const float highest = odds[guess];
    float total = 0;
    // The floor keeps denormal numbers, which are slow, out of the weights.
    for (float& value : odds) total += value = std::exp(std::max(value - highest, -30.0F));
    score.loss -= std::log(odds.at(target) / total);
    score.correct += guess == target ? 1 : 0;
    score.rows += 1;

    odds[target] -= total;
    for (int64_t f = 0; f < kFeatures; ++f) {
      const float factor = kRate * features[f] / total;
      for (int64_t c = 0; c < kClasses; ++c) weights_[f][c] -= factor * odds[c];
    }
  }

  std::vector<PerClass> weights_{kFeatures};
};
