#pragma once

#include <string>

#include "base/system.h"

namespace patchfeed {

// A hidden, unique name in the same folder as `path`.
std::string staging_name(const std::string& path);

// A file that appears under its name whole or not at all. Where the file system allows, it has no name until then,
// so even a kill leaves nothing behind.
class PendingFile {
 public:
  // False on failure, with errno set.
  PendingFile(const std::string& path, int mode) : PendingFile(path, mode, staging_name(path)) {}
  // `staging_path` is its name until then, if it needs one.
  PendingFile(std::string path, int mode, std::string staging_path);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  explicit operator bool() const { return static_cast<bool>(descriptor_); }
  [[nodiscard]] int descriptor() const { return descriptor_.get(); }
  [[nodiscard]] bool has_name() const { return staged_; }
  // By which this process can open it again, until it is published.
  [[nodiscard]] std::string temporary_path() const;

  // Flushes the file and puts it in place of whatever has the name. Empty on failure, with errno set.
  Descriptor publish();

 private:
  std::string path_;
  std::string staging_path_;
  bool staged_ = false;  // staging_path_ exists
  Descriptor descriptor_;
};

// A scratch file in `folder` that vanishes when closed. Empty on failure, with errno set.
Descriptor open_unnamed_file(const std::string& folder);

}  // namespace patchfeed
