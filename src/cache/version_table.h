#pragma once

#include <mutex>
#include <string>

#include "base/digest.h"
#include "store/store.h"

namespace patchfeed {

// Gives files the versions under which what derives from them is cached. A tool can rewrite a file and put its mtime
// back, which only ctime shows; but chmod, chown and hard links move ctime too. So a table in the cache's folder keeps
// the ctime at which a content was first seen, for as long as each later one comes with other attributes. Losing an
// entry only costs a rebuild. Several daemons may share the table. Thread-safe.
class VersionTable {
 public:
  // With an empty `folder` nothing is kept.
  explicit VersionTable(std::string folder) : folder_(std::move(folder)) {}

  Digest version_of(const std::string& real_path, const FileStatus& status);
  // The ctime that the version holds. Whatever was derived from the file before then is of another version.
  int64_t first_changed(const std::string& real_path, const FileStatus& status);

 private:
  const std::string folder_;
  std::once_flag opened_;
  Descriptor table_;
};

}  // namespace patchfeed
