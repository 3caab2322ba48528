#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/budget.h"
#include "base/text.h"
#include "cache/block_cache.h"
#include "cache/chunk_store.h"
#include "cache/disk_cache.h"
#include "cache/fetcher.h"
#include "cache/file_table.h"
#include "store/file_store.h"
#include "store/roots.h"

namespace patchfeed {

struct StorageOptions {
  std::vector<std::string> roots{"/"};
  int64_t memory = kGiB;
  std::string cache_dir;
  int64_t cache_size = 20 * kGiB;
  std::shared_ptr<const Store> store;  // by default the file system under the roots
};

// What all volumes of a process share. It must outlive them.
struct Storage {
  explicit Storage(const StorageOptions& options)
      : roots(options.roots),
        store(options.store ? options.store : make_file_store(roots)),
        budget(options.memory),
        blocks(budget),
        files(*store, budget, blocks, options.cache_size > 0 ? DiskCache::folder_for(options.cache_dir) : ""),
        disk_cache(files, options.cache_dir, options.cache_size),
        chunk_store(files, blocks, disk_cache, budget),
        fetcher(files, budget, blocks) {}

  const Roots roots;
  const std::shared_ptr<const Store> store;
  Budget budget;
  BlockCache blocks;
  FileTable files;
  DiskCache disk_cache;
  ChunkStore chunk_store;
  Fetcher fetcher;
};

}  // namespace patchfeed
