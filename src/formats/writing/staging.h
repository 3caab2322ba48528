#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "base/pending_file.h"

// Outputs that appear whole or not at all, and leave nothing behind. Faults are kResources errors.
namespace patchfeed {

// Opens or creates `path` and locks it until the last copy of the descriptor closes, also against other hosts. A
// holder may unlink it. Empty on failure, with errno set: EAGAIN if another holds it and `wait` is false.
Descriptor open_locked(const std::string& path, bool wait);

// A name in a hidden folder beside `path`, for an output that must have a name while it is written. The folder goes
// when this does. If the process is killed, a child that outlives it removes the folder; if that is killed too, the
// next writer of `path` does.
class StagingPath {
 public:
  explicit StagingPath(const std::string& path);
  StagingPath(const StagingPath&) = delete;
  StagingPath& operator=(const StagingPath&) = delete;
  ~StagingPath() { remove(); }

  [[nodiscard]] std::string get() const { return folder_ + "/new"; }
  // Flushes the folder made at get(), and puts it in place of whatever has the name.
  void publish_folder();

 private:
  void claim_folder();
  void start_cleaner();
  void remove() noexcept;

  std::string path_;
  std::string folder_;
  std::string lock_path_;
  Descriptor lock_;  // empty where the file system has no locks
  Descriptor pipe_in_;
  Descriptor pipe_out_;
  pid_t cleaner_ = 0;
};

// A PendingFile that a kill does not leave behind even where files cannot be without a name, as on NFS.
class OutputFile {
 public:
  explicit OutputFile(std::string path);

  [[nodiscard]] int descriptor() const { return file_->descriptor(); }
  // For a library that opens its files itself.
  [[nodiscard]] std::string temporary_path() const { return file_->temporary_path(); }
  void publish();

 private:
  std::string path_;
  std::optional<StagingPath> staging_;
  std::optional<PendingFile> file_;
};

}  // namespace patchfeed
