#include "cache/storage.h"

#include "cache/remote_files.h"
#include "store/object_store.h"

namespace patchfeed {

Storage::Storage(const StorageOptions& options)
    : roots(options.roots),
      store(options.store ? options.store : make_file_store(roots)),
      budget(options.memory),
      blocks(budget),
      files(*store, budget, blocks, options.cache_size > 0 ? DiskCache::folder_for(options.cache_dir) : ""),
      disk_cache(files, options.cache_dir, options.cache_size),
      chunk_store(files, blocks, disk_cache, budget),
      objects(std::make_unique<ObjectStore>(roots, budget,
                                            options.remote ? *options.remote : RemoteOptions::from_environment())),
      remote_files(std::make_unique<RemoteFiles>(*objects, budget, blocks, disk_cache.folder())),
      fetcher(files, budget, blocks) {
  files.use_for_urls(*remote_files);
}

// The fetcher waits for its reads, which a silent server would hold up.
Storage::~Storage() { objects->cancel(); }

}  // namespace patchfeed
