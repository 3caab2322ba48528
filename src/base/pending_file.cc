#include "base/pending_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <random>

namespace patchfeed {

namespace {

std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

}  // namespace

std::string staging_name(const std::string& path) {
  std::random_device random;
  return fmt::format("{}.patchfeed-{:08x}{:08x}.partial", folder_of(path), random(), random());
}

PendingFile::PendingFile(std::string path, int mode, std::string staging_path)
    : path_(std::move(path)), staging_path_(std::move(staging_path)) {
  // Naming the file later goes through /proc.
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = Descriptor(open(folder_of(path_).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode));
  }
  if (descriptor_) return;
  descriptor_ = Descriptor(open(staging_path_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode));
  staged_ = static_cast<bool>(descriptor_);
}

PendingFile::~PendingFile() {
  if (staged_) unlink(staging_path_.c_str());
}

std::string PendingFile::temporary_path() const {
  return staged_ ? staging_path_ : fmt::format("/proc/self/fd/{}", descriptor());
}

Descriptor PendingFile::publish() {
  if (fdatasync(descriptor()) != 0) return {};
  if (!staged_) {
    const std::string self = temporary_path();
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path_.c_str(), AT_SYMLINK_FOLLOW) == 0) return std::move(descriptor_);
    // A link replaces nothing, so that takes a second step.
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, staging_path_.c_str(), AT_SYMLINK_FOLLOW) != 0) return {};
    staged_ = true;
  }
  if (std::rename(staging_path_.c_str(), path_.c_str()) != 0) return {};
  staged_ = false;
  return std::move(descriptor_);
}

Descriptor open_unnamed_file(const std::string& folder) {
  if (Descriptor unnamed{open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)}) return unnamed;
  std::string path = folder + "/.patchfeed-XXXXXX";
  Descriptor named(mkostemp(path.data(), O_CLOEXEC));
  if (named) unlink(path.c_str());
  return named;
}

}  // namespace patchfeed
