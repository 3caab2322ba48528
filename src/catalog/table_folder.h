#pragma once

#include <string>
#include <vector>

#include "cache/storage.h"

namespace patchfeed {

// Where tables are kept between runs: a folder beside the disk cache's, outside its quota. Other processes may add and
// remove files at any time. Removing one never harms a stream, which holds its tables open.
class TableFolder {
 public:
  static constexpr int64_t kMaxBytes = 4 * kGiB;
  static constexpr int64_t kMaxFiles = 1024;
  static constexpr int64_t kMaxIdleDays = 30;

  explicit TableFolder(Storage& storage);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string path_of(const std::string& name) const { return path_ + "/" + name; }
  static std::string name_of(const Digest& family, const Digest& key, std::string_view kind);
  static bool is_of_family(const std::string& name, const Digest& family);

  struct Item {
    std::string name;
    std::string kind;
    int64_t size = 0;
    int64_t last_used = 0;  // nanoseconds since 1970
  };
  // Most recently used first. Files that are no tables are left out, and so are never removed.
  [[nodiscard]] std::vector<Item> list() const;
  // False with errno set.
  [[nodiscard]] bool remove(const Item& item) const;
  // Removes the least recently used tables beyond the limits above, but for those that were used within the hour
  // where only their size is at fault.
  void trim() const;

  // What a table derives from, where the file system has extended attributes. Only people read it.
  static void label(int descriptor, const std::string& source);
  [[nodiscard]] std::string label_of(const Item& item) const;

 private:
  std::string path_;
};

}  // namespace patchfeed
