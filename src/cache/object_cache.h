#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "cache/cache_folder.h"
#include "store/object_store.h"

namespace patchfeed {

// What a server said of an object, and when.
struct Sighting {
  ObjectStatus status;
  int64_t asked = 0;     // nanoseconds since 1970, just before the request
  int64_t answered = 0;  // 0 if it comes from the disk
};

// The pages of objects in the disk cache, as they were fetched. Each 64 MiB of an object share a sparse file:
//
//   the object's last sighting | a checksum for each page | the pages, each in its place
//
// A checksum covers the object's version, and is verified at every read. So neither a kill, a power cut, another daemon
// nor a change of the object can make it serve wrong bytes. No fault of the cache's disk is an error. Thread-safe.
class ObjectCache {
 public:
  explicit ObjectCache(CacheFolder& folder) : folder_(folder) {}

  struct Object {
    Digest place;  // of its URL and endpoint
    Digest version;
    int64_t size = 0;
    std::string url;  // for `cache list`
  };
  using Pages = std::span<const std::span<std::byte>>;

  [[nodiscard]] bool is_on() const { return folder_.quota() > 0; }

  [[nodiscard]] std::optional<Sighting> sighting_of(const Digest& place) const;
  void note(const Object& object, const Sighting& sighting);

  // Fills those of the pages that it has, and says which. `room` gives their memory, if it has any, and may give fewer.
  [[nodiscard]] std::vector<bool> read(const Object& object, int64_t first, int64_t count,
                                       FunctionRef<Pages()> room) const;
  void write(const Object& object, int64_t first, Pages pages);

  // While the result lives, other threads and daemons that would fetch any of these pages wait, and then find them
  // here. Page -1 stands for the sighting. It is only an economy, so it gives up on one that takes too long.
  [[nodiscard]] Descriptor lock(const Digest& place, int64_t first, int64_t count) const;

 private:
  [[nodiscard]] std::string path_of(const Digest& place, int64_t page) const;
  [[nodiscard]] Descriptor open_to_write(const Object& object, int64_t page) const;

  CacheFolder& folder_;
};

}  // namespace patchfeed
