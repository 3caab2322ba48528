#pragma once

#include <span>
#include <vector>

#include "base/box.h"

// Changes to the shapes of the classes in a patch of labels. What a class loses becomes 0.
namespace patchfeed {

inline constexpr double kMaxBallRadius = 64;
inline constexpr int64_t kMaxPerturbedClasses = 1024;
inline constexpr int64_t kMaxPerturbedVoxels = (int64_t{1} << 31) - 1;

// One channel, dense in C order. Labels are compared by their bits. Everything is borrowed.
struct LabelPatch {
  std::byte* data = nullptr;
  int64_t element_size = 1;
  Coords shape;
  uint64_t fill = 0;             // is no class, as 0 is none
  std::span<std::byte> scratch;  // 4 bytes a voxel
};

struct ClassBox {
  uint64_t label = 0;
  Box box;  // holds all its voxels
};

// In order of label. Throws kData if there are over kMaxPerturbedClasses.
std::vector<ClassBox> find_classes(const LabelPatch& patch);

enum class Morphology { kDilation, kErosion, kClosing, kOpening };

// With a ball. The patch's edge does not erode, and a class takes what it gains from any other.
void reshape_class(const LabelPatch& patch, const ClassBox& place, Morphology operation, double radius);

// Removes one of the class's connected components that have fewer voxels than `limit`; corners connect. `choose` picks
// its number from their count, and they are numbered in the order of their first voxels.
void drop_component(const LabelPatch& patch, const ClassBox& place, double limit, FunctionRef<int64_t(int64_t)> choose);

}  // namespace patchfeed
