#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "base/parallel.h"
#include "cache/cache_folder.h"
#include "cache/file_table.h"

namespace patchfeed {

class DiskCopy;
class DiskCopies;
class OrphanSweeper;

// Disposable files derived from the data. An entry appears whole or not at all, and several daemons may share the
// folder. Thread-safe. It must outlive the extents that it returns.
class DiskCache {
 public:
  // Writes bytes at an offset within the entry.
  using Write = FunctionRef<void(int64_t, std::span<const std::byte>)>;

  struct Recipe {
    Digest key;            // of everything that the content depends on, its format version included
    std::string kind;      // the entry's file extension
    std::string source;    // what it derives from, for messages
    int64_t max_size = 0;  // a bound on the entry's size
    bool size_is_exact = false;
    // Kept, to build the entry again if it is evicted while in use; so it must own what it refers to.
    std::function<void(Write, Heartbeat)> build;
    int64_t memory = 0;         // that `build` takes
    uint64_t remote_mount = 0;  // of the source
  };

  // An empty `folder` means default_folder(). Nothing is created until it is needed.
  DiskCache(FileTable& files, const std::string& folder, int64_t quota);
  ~DiskCache();

  // $XDG_CACHE_HOME/patchfeed, else ~/.cache/patchfeed, else one in the temporary folder.
  static std::string default_folder();
  static std::string folder_for(const std::string& given) { return given.empty() ? default_folder() : given; }

  struct Entry {
    Extent extent;
    bool temporary = false;  // it did not fit the cache, and is built again by the next run
  };
  // The entry, built if need be. Where the quota or the disk has no room it goes into an unnamed temporary file;
  // failing that this throws kResources with the bytes needed.
  Entry require(const Recipe& recipe, Heartbeat heartbeat);

  // The entry as a copy that comes and goes, shared by all who ask for its key. The size must be exact.
  std::shared_ptr<DiskCopy> copy(Recipe recipe, Budget& budget);
  // Whether the quota can hold all the copies that are referred to.
  [[nodiscard]] bool copies_fit() const;

  // Starts to remove the entries whose sources are gone, unless that was done lately. It never waits. Sources are
  // looked at on local disks and on this mount, since any other may hang.
  void remove_orphans(uint64_t remote_mount);

  [[nodiscard]] int64_t quota() const { return folder_.quota(); }
  CacheFolder& folder() { return folder_; }

 private:
  friend class DiskCopy;
  struct Spill;
  struct InUse {
    std::weak_ptr<const File> file;
    int64_t offset = 0;
    int64_t size = 0;
    bool temporary = false;
  };

  std::optional<Entry> find_in_use(const std::string& name);
  Entry remember(const std::string& name, Entry entry);
  static std::string entry_name(const Recipe& recipe) { return recipe.key.hex() + "." + recipe.kind; }
  [[nodiscard]] Descriptor open_entry(const Recipe& recipe) const;
  // Empty if the quota or the disk has no room.
  Descriptor open_or_build(const Recipe& recipe, Heartbeat heartbeat);
  Descriptor build(const Recipe& recipe, Heartbeat heartbeat);
  // Builds it in a temporary file, which counts against the quota until the extent's file dies.
  Extent spill(const Recipe& recipe, Heartbeat heartbeat);

  FileTable& files_;
  CacheFolder folder_;
  std::mutex mutex_;
  std::unordered_map<std::string, InUse> in_use_;
  size_t prune_in_use_at_ = 64;
  std::unordered_map<std::string, std::weak_ptr<Spill>> spills_;              // the latest in each folder
  const std::shared_ptr<const void> spill_count_ = std::make_shared<char>();  // each spill file holds it
  const std::unique_ptr<DiskCopies> copies_;
  const std::unique_ptr<OrphanSweeper> sweeper_;
};

}  // namespace patchfeed
