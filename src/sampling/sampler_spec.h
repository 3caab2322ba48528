#pragma once

#include <optional>
#include <string>

#include "core/box.h"

namespace patchfeed {

struct Locality {
  int64_t window = 1;
  Coords block;  // of rank 0 for whole subjects
};

// What each rank gets: its rows of every step, whole subjects, slabs of subjects, or everything.
enum class Shard { kRows, kSubject, kBlock, kNone };

// With defaults filled in. Coords have the spatial rank.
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
};

}  // namespace patchfeed
