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

// Disposable copies of the data, unpacked. An entry appears whole or not at all, and several daemons may share the
// folder. Thread-safe. It must outlive its copies and their files.
class DiskCache {
 public:
  // Writes bytes at an offset within the entry.
  using Write = FunctionRef<void(int64_t, std::span<const std::byte>)>;

  struct Recipe {
    Digest key;          // of everything that the content depends on, its format version included
    std::string kind;    // the entry's file extension
    std::string source;  // what it derives from, for messages
    int64_t size = 0;
    // Kept, to build the entry again after it is evicted; so it must own what it refers to.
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

  // The entry as a copy that comes and goes, shared by all who ask for its key.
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
  std::unordered_map<std::string, std::weak_ptr<Spill>> spills_;              // the latest in each folder
  const std::shared_ptr<const void> spill_count_ = std::make_shared<char>();  // each spill file holds it
  const std::unique_ptr<DiskCopies> copies_;
  const std::unique_ptr<OrphanSweeper> sweeper_;
};

}  // namespace patchfeed
