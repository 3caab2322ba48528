#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <vector>

#include "base/function_ref.h"
#include "cache/cutout.h"

namespace patchfeed {

class File;

// A range of a file.
struct Extent {
  std::shared_ptr<const File> file;
  int64_t offset = 0;
  int64_t size = 0;
};

// What some reads need. Making one waits for no remote store; the Fetcher carries it out.
struct ReadPlan {
  // Asks a store about a file, such as a Zarr chunk. Returns the file, if any, which must be held until it is read.
  struct Lookup {
    uint64_t mount = 0;
    std::function<std::shared_ptr<const File>()> run;
  };

  bool blocks_only = false;      // only eviction is to be served, so nothing need be located
  bool ahead = false;            // its batch has not been asked for, so what would crowd the disk cache may be left out
  std::vector<BlockKey> blocks;  // of the block cache, which should keep them until then
  std::vector<CutoutRead> cutouts;  // likewise, where a cutout of the block would do
  std::vector<Extent> ranges;
  std::vector<Lookup> lookups;
  std::vector<std::shared_ptr<const File>> held;  // copies in the disk cache, which stay there while they are held
  bool complete = true;  // else an index was missing, and planning again after the fetch will find more

  // Runs `step`. If that needs what is not fetched, adds it here and returns false.
  bool attempt(FunctionRef<void()> step);
};

// Thrown in place of waiting for a store. It is no Error, so that nothing takes it for a fault of the data.
struct NotFetched : std::exception {
  explicit NotFetched(Extent missing) : range(std::move(missing)) {}
  explicit NotFetched(ReadPlan::Lookup missing) : lookup(std::move(missing)) {}
  [[nodiscard]] const char* what() const noexcept override { return "a read was not fetched"; }

  Extent range;
  ReadPlan::Lookup lookup;
};

// While one lives, its thread throws NotFetched rather than wait for a store.
class NonBlocking {
 public:
  // `plan` learns of the headers and indexes that the thread uses, which the planned reads will use again.
  explicit NonBlocking(ReadPlan* plan = nullptr);
  NonBlocking(const NonBlocking&) = delete;
  NonBlocking& operator=(const NonBlocking&) = delete;
  ~NonBlocking();

  static bool active();
  static void note_use(const BlockKey& key);

 private:
  ReadPlan* plan_;
  NonBlocking* outer_;
};

}  // namespace patchfeed
