#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cache/file_table.h"
#include "cache/seen_files.h"

namespace patchfeed::zarr {

// The files that hold an array's chunks or shards, each as it was when its stream first saw it. An absent file means
// the fill value, so one that was there and is then deleted or rewritten must not pass for absent or as it now is.
// Thread-safe. Make it with make_shared.
class ChunkFiles : public std::enable_shared_from_this<ChunkFiles> {
 public:
  // `document` is the array's metadata, and tells which store they are in.
  ChunkFiles(FileTable& files, std::string folder, const File& document, int64_t count);

  struct Key {
    int64_t number = 0;
    std::string name;  // within the folder
  };
  // Both are empty for a file that was absent. They throw kData if it has changed, and may throw NotFetched.
  std::optional<uint64_t> version(const Key& key);
  std::shared_ptr<const File> open(const Key& key);

  // Asks the store, whatever was seen, and notes nothing.
  void stamp(const Key& key) const;
  // Of every file in the folder and `depth` levels below.
  [[nodiscard]] uint64_t sum_of_versions(int depth) const { return sum_of_versions(folder_, depth); }

 private:
  std::shared_ptr<const File> look_up(const Key& key);
  void check_merely_absent(std::string name) const;
  [[nodiscard]] uint64_t sum_of_versions(const std::string& folder, int depth) const;

  FileTable& files_;
  const std::string folder_;
  const uint64_t mount_;
  const bool is_local_;
  const SeenFiles::Range seen_;
};

}  // namespace patchfeed::zarr
