#pragma once

#include <string>
#include <vector>

#include "core/budget.h"
#include "core/text.h"
#include "storage/block_cache.h"
#include "storage/chunk_store.h"
#include "storage/disk_cache.h"
#include "storage/file.h"
#include "storage/roots.h"

namespace patchfeed {

struct StorageOptions {
  std::vector<std::string> roots{"/"};
  int64_t memory = kGiB;
  std::string cache_dir;
  int64_t cache_size = 20 * kGiB;
};

// What all volumes of a process share. It must outlive them.
struct Storage {
  explicit Storage(const StorageOptions& options)
      : roots(options.roots),
        budget(options.memory),
        blocks(budget),
        files(roots, blocks),
        disk_cache(files, options.cache_dir, options.cache_size),
        chunk_store(files, blocks, disk_cache, budget) {}

  const Roots roots;
  Budget budget;
  BlockCache blocks;
  FileTable files;
  DiskCache disk_cache;
  ChunkStore chunk_store;
};

}  // namespace patchfeed
