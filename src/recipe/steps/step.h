#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/random.h"
#include "kernels/color.h"
#include "kernels/warp.h"
#include "recipe/augment_spec.h"

// What a kind of augmentation is made of. Each has a file in this folder, a row in step_types(), and a key in
// spec.proto.
namespace patchfeed {

struct ClassBox;
struct LabelPatch;

// What a sample's steps act on.
struct Window {
  Coords size;
  Point voxel{};           // the lengths of the stream's voxels, 0 where unknown
  unsigned time_axes = 0;  // a bit for each
};

// The image that the spatial steps so far give.
struct Pose {
  Warp warp;
  Point shift{};  // of the pivot, in the stream's voxels
  Point voxel{};  // the lengths of its voxels, 0 where unknown
  // For each of its axes, the stream's that quarter turns have brought there.
  std::array<int, kMaxSpatialRank> along{0, 1, 2, 3};
  unsigned flipped = 0;  // a bit for each of the stream's axes that flips have reversed

  // How many of `other`'s voxels are as long as one of `axis`'s; 1 if that is unknown.
  [[nodiscard]] double ratio(int64_t axis, int64_t other) const {
    return voxel[axis] > 0 && voxel[other] > 0 ? voxel[axis] / voxel[other] : 1;
  }
  // Each axis's voxels in one voxel of the finest of `axes`.
  [[nodiscard]] Point in_finest(const Coords& axes) const;
  // These change the image.
  void stretch(int64_t axis, double factor);
  // Rigidly, where one of the first axis's voxels is `ratio` of the second's long.
  void turn(int64_t first, int64_t second, double degrees, double ratio);
};

// One step of one sample, drawn as docs/order.md defines it.
struct StepDraw {
  const AugmentStep& step;
  uint64_t seed;
  int64_t epoch;
  int64_t index;
  int64_t number;       // among the steps
  int64_t outcome = 0;  // under `all`

  // Part 0 is the step's own; the others are for its axes, planes or channels.
  [[nodiscard]] RandomWords words(int64_t part) const {
    return draw(seed, DrawStream::kAugment, epoch, index, (number << 32) + part);
  }
  [[nodiscard]] bool applies() const { return unit(words(0)[0]) < step.probability; }
  [[nodiscard]] double between(uint64_t word) const { return step.low + (step.high - step.low) * unit(word); }
};

// One channel of a patch, with its words.
struct DrawnChannel {
  std::span<float> values;
  const Coords& shape;
  std::span<float> spare;  // as long as `values` for a step that filters
  uint64_t key;            // of this channel of this source alone
  RandomWords words;       // the step's own, if its parameter is shared
  double parameter;        // from the step's range
};

// One class of a patch of labels, with its words.
struct DrawnClass {
  const LabelPatch& patch;
  const ClassBox& place;
  RandomWords words;
  double parameter;
};

// As likely below 1 as above, where the range spans it.
double either_side_of_one(const AugmentStep& step, const RandomWords& words);

// The step's own, or by default the axes of space on which the window is longer than 1, so that slices stay slices.
Coords axes_of(const AugmentStep& step, const Window& window);

// A step's number under a key, if it has one. Throws kSpec unless it lies from `least` to `most`.
using NumberReader = FunctionRef<std::optional<double>(std::string_view key, double least, double most)>;

struct StepType {
  // The key of its one parameter, with the default and the limits.
  struct Range {
    std::string_view key;
    double low = 0;
    double high = 0;
    double least = 0;
    double most = 0;  // where `least` is its negative, one value d stands for [-d, d]
  };

  std::string_view key;
  double probability = 1;
  Range range;
  // For keys other than p, channel_p, class_p, axes, the flags and the range.
  void (*read)(NumberReader number, AugmentStep& step) = nullptr;
  // Throws kSpec if the step does not suit the window.
  void (*check)(const AugmentStep& step, const Window& window) = nullptr;

  // A step has one of these four. The first decides for itself whether the step applies.
  void (*move)(const StepDraw& draw, const Window& window, Pose& pose) = nullptr;
  void (*change)(const AugmentStep& step, const DrawnChannel& channel) = nullptr;
  void (*recolor)(const StepDraw& draw, const Rgb& rgb) = nullptr;
  void (*relabel)(const DrawnClass& drawn) = nullptr;

  // How many there are under `all`.
  int64_t (*outcomes)(const AugmentStep& step, const Window& window) = nullptr;
  // The most by which it lengthens a distance. A step that has this interpolates.
  double (*most_stretch)(const AugmentStep& step) = nullptr;
  bool filters = false;
};

inline double keeps_distances(const AugmentStep& /*step*/) { return 1; }

// Saved state holds a type's place in this table.
std::span<const StepType* const> step_types();
// `key` is in the table.
const StepType& step_type(std::string_view key);
// The step of that key, with its defaults.
AugmentStep default_step(std::string_view key);

}  // namespace patchfeed
