#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/box.h"
#include "catalog/space.h"
#include "kernels/value_map.h"
#include "sampling/traits.h"

namespace patchfeed {

struct Locality {
  int64_t window = 1;
  Coords block;  // of rank 0 for whole subjects
};

// What each rank gets: its rows of every step, whole subjects, slabs of subjects, or everything.
enum class Shard { kRows, kSubject, kBlock, kNone };

// Of every `of` samples in a row, the `last` are on foreground.
struct ForegroundRows {
  int64_t last = 0;
  int64_t of = 1;
};

// The ends of an axis at which a window around a drawn voxel is moved into the volume.
enum class Clamp { kBoth, kLow, kNone };

// With defaults filled in. Coords have the spatial rank, but for `whole`.
struct SamplerSpec {
  std::string kind;
  Coords window;
  Coords stride;
  bool shuffle = true;
  int64_t samples = 0;
  std::optional<size_t> mask;  // a source's number
  std::optional<Locality> locality;
  Coords overlap;
  Shard shard = Shard::kRows;
  Box outside;      // windows keep out of it; of rank 0 for none
  Coords overhang;  // of rank 0 for none

  // grid
  int64_t views = 1;        // how many times in a row each window is served
  bool tells_axes = false;  // windows are flipped or turned, and batches say how

  // label and weighted
  size_t source = 0;
  double foreground = 1;
  std::vector<std::pair<Label, double>> classes;  // sorted, with their weights
  // The classes of several labels, which rank after those. They and their labels are sorted.
  std::vector<std::pair<std::vector<Label>, double>> class_sets;
  std::vector<Label> background;  // sorted
  std::optional<size_t> background_mask;
  std::optional<ForegroundRows> foreground_rows;
  Clamp clamp = Clamp::kBoth;
  bool by_instance = false;
  double min_share = 0;  // 0 for none

  // points
  std::string path;
  std::vector<std::string> coordinates;  // columns' names, or empty
  Space space = Space::kVoxels;

  // whole
  bool packed = false;
  int64_t max_voxels = 0;  // 0 for no limit
  int64_t max_rows = kMaxCount;

  [[nodiscard]] const SamplerTraits& traits() const { return traits_of(kind); }
};

}  // namespace patchfeed
