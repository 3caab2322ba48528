#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "cache/block_cache.h"
#include "cache/file.h"

namespace patchfeed {

// Pages of the block cache that are being filled, and that nobody else sees yet.
struct NewPages {
  // Fewer than `count` if the cache has no room.
  NewPages(BlockCache& cache, int64_t file_size, int64_t first, int64_t count) {
    constexpr int64_t kPage = File::kPageBytes;
    for (int64_t page = first; page < first + count && page * kPage < file_size; ++page) {
      std::shared_ptr<Block> block = cache.allocate(kPage, BlockCache::Filling::kAll);
      if (!block) break;
      buffers.push_back(block->memory.bytes().first(std::min(kPage, file_size - page * kPage)));
      blocks.push_back(std::move(block));
    }
  }

  void publish(BlockCache& cache, const Digest& version, int64_t first) {
    for (std::shared_ptr<Block>& block : blocks) cache.insert(File::page_key(version, first++), std::move(block));
  }

  std::vector<std::shared_ptr<Block>> blocks;
  std::vector<std::span<std::byte>> buffers;
};

}  // namespace patchfeed
