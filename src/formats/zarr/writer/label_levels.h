#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"

namespace patchfeed {

// The pyramid of a label, on its array's axes. It holds all that is needed to make the coarser levels from the first,
// since the rank that completes that may have written nothing itself.
struct LabelLevels {
  struct Level {
    std::vector<int64_t> shape;
    std::vector<double> factors;  // the first level's voxels in one of its own
    bool operator==(const Level&) const = default;
  };
  std::vector<Level> levels;  // with the first; empty if that is all
  std::vector<int64_t> chunk;
  std::string dtype;
  std::string codec;
  int codec_level = 1;
  uint64_t fill = 0;  // the bits of what an absent chunk holds
  bool is_v2 = false;
  bool operator==(const LabelLevels&) const = default;
};

// Makes each coarser level of the label at `path` from the one before, by a vote. `put` is as ZarrTarget's, and what it
// was given must be readable once `flush` returns. Throws kData for a chunk that does not read back.
void write_coarser_levels(const std::string& path, const LabelLevels& label,
                          FunctionRef<void(const std::string& key, std::span<const std::byte>)> put,
                          FunctionRef<void()> flush);

}  // namespace patchfeed
