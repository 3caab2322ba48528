#pragma once

#include <optional>

#include "base/text.h"
#include "formats/precomputed/scale_volume.h"

// The sharded layout, neuroglancer_uint64_sharded_v1.
namespace patchfeed::precomputed {

inline constexpr int64_t kMaxMinishardIndexBytes = 4 * kMiB;

struct ShardPlace {
  uint64_t id = 0;
  int64_t shard = 0;
  int64_t minishard = 0;
};
ShardPlace place_of(const Coords& cell, const Coords& grid, const Sharding& sharding);

// Empty if the shard lacks the chunk. It keeps the minishard's index in `blocks`, and throws ChunkFault or NotFetched.
std::optional<Extent> find_in_shard(BlockCache& blocks, const std::shared_ptr<const File>& shard,
                                    const Sharding& sharding, const ShardPlace& place);

}  // namespace patchfeed::precomputed
