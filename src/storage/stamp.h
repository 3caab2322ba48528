#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <set>

namespace patchfeed {

// While it lives, it notes the size and mtime of every file that its thread opens through a FileTable. Unlike a file's
// version it holds no path or ctime, so daemons on other hosts and mounts get the same stamp from the same data.
class StampRecorder {
 public:
  StampRecorder();
  StampRecorder(const StampRecorder&) = delete;
  StampRecorder& operator=(const StampRecorder&) = delete;
  ~StampRecorder();

  // Does not depend on the order in which files were opened, or how often.
  [[nodiscard]] uint64_t stamp() const;

  static void note(const struct stat& status);

 private:
  StampRecorder* outer_;
  std::set<uint64_t> files_;
};

}  // namespace patchfeed
