#pragma once

#include <cstdint>
#include <set>

#include "base/digest.h"
#include "store/store.h"

namespace patchfeed {

// While it lives, it notes the size and mtime of every file that its thread opens through a FileTable. Unlike a file's
// version it holds no path or ctime, so daemons on other hosts and mounts get the same stamp from the same data.
class StampRecorder {
 public:
  StampRecorder();
  StampRecorder(const StampRecorder&) = delete;
  StampRecorder& operator=(const StampRecorder&) = delete;
  ~StampRecorder();

  // Depends on the order in which files were first opened, so that two which have swapped names show.
  [[nodiscard]] uint64_t stamp() const { return chain_.low(); }

  static bool active();
  static void note(const FileStatus& status);

 private:
  StampRecorder* outer_;
  std::set<uint64_t> files_;
  Digest chain_;
};

}  // namespace patchfeed
