#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "cache/file_table.h"

namespace patchfeed {

// A file, or a member of an archive.
struct Member {
  Extent bytes;
  bool is_deflated = false;
  int64_t size = 0;  // when it is unpacked
};

// How the files of an array's chunks or shards are named within its folder.
struct ChunkNames {
  int64_t count = 0;
  std::function<std::string(int64_t)> name_of;  // by number; it is called from many threads, and may outlive the array
  int depth = 0;                                // of the folders that a name may have
  int64_t first_read = 0;                       // the most bytes that a read wants from a file's start
  std::string other_ending;                     // a file may have this added to its name
};

// What holds an array's chunks or shards. An absent one means the fill value. Thread-safe.
class ChunkSource {
 public:
  virtual ~ChunkSource() = default;

  // Both are empty for one that is absent. They throw kData if it has changed, and may throw NotFetched.
  virtual std::optional<uint64_t> version(int64_t number) = 0;
  virtual std::optional<Member> open(int64_t number) = 0;
  // `metadata`, which is the same in every call, with the versions of all chunks. The first call may take long.
  virtual const Digest& whole_version(const Digest& metadata) = 0;
  [[nodiscard]] virtual bool has_deflated() const { return false; }
};

// Files in a folder, each as it was when its stream first saw it. One that was there and is then deleted or rewritten
// must not pass for absent or as it now is. `document` is the array's metadata, and tells which store they are in.
std::shared_ptr<ChunkSource> chunk_files(FileTable& files, std::string folder, std::shared_ptr<const File> document,
                                         ChunkNames names);

}  // namespace patchfeed
