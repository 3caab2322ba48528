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

class ObjectStore;
class RemoteFiles;
struct RemoteOptions;

struct StorageOptions {
  std::vector<std::string> roots = Roots::everything();
  int64_t memory = kGiB;
  std::string cache_dir;
  int64_t cache_size = 20 * kGiB;
  std::shared_ptr<const Store> store;           // by default the file system under the roots
  std::shared_ptr<const RemoteOptions> remote;  // by default the environment's
};

// What all volumes of a process share. It must outlive them.
struct Storage {
  explicit Storage(const StorageOptions& options);
  ~Storage();

  const Roots roots;
  const std::shared_ptr<const Store> store;
  Budget budget;
  BlockCache blocks;
  FileTable files;
  DiskCache disk_cache;
  ChunkStore chunk_store;
  const std::unique_ptr<ObjectStore> objects;
  const std::unique_ptr<RemoteFiles> remote_files;
  Fetcher fetcher;
};

}  // namespace patchfeed
