#include "formats/writing/staging.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>

#include "base/digest.h"
#include "base/error.h"
#include "formats/writing/raw_file.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxWritersOfAName = 8;

bool is_still_named(const Descriptor& file, const std::string& path) {
  struct stat held {};
  struct stat named {};
  return fstat(file.get(), &held) == 0 && stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

}  // namespace

Descriptor open_locked(const std::string& path, bool wait) {
  while (true) {
    Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
    // Unlike flock's, these locks reach other hosts on GPFS too.
    struct flock whole {};
    whole.l_type = F_WRLCK;
    if (!file || TEMP_FAILURE_RETRY(fcntl(file.get(), wait ? F_OFD_SETLKW : F_OFD_SETLK, &whole)) != 0) return {};
    if (is_still_named(file, path)) return file;
  }
}

StagingPath::StagingPath(const std::string& path) : path_(fs::absolute(path)) {
  claim_folder();
  start_cleaner();
  if (mkdir(folder_.c_str(), 0777) == 0) return;
  const int cause = errno;
  remove();
  errno = cause;
  fail_to_write(path);
}

// The folder's name follows from the output's, so that what a dead writer left is found without a search.
void StagingPath::claim_folder() {
  const fs::path output(path_);
  const uint64_t name = Digest().add(output.filename().string()).low();
  for (int number = 0; number < kMaxWritersOfAName; ++number) {
    const std::string stem = output.parent_path() / fmt::format(".patchfeed-{:016x}-{}", name, number);
    lock_path_ = stem + ".lock";
    lock_ = open_locked(lock_path_, false);
    if (!lock_ && errno != EAGAIN && errno != EACCES) {
      unlink(lock_path_.c_str());
      break;
    }
    if (!lock_) continue;
    folder_ = stem + ".partial";
    std::error_code error;
    fs::remove_all(folder_, error);
    return;
  }
  folder_ = staging_name(path_);
  lock_path_ = folder_ + ".lock";
}

// The shell reads a line if all went well, and the end of the pipe if this process died. It holds the lock meanwhile,
// and has a session of its own so that a signal to the whole job spares it. Where it cannot start, the next writer
// cleans up.
void StagingPath::start_cleaner() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
  pipe_out_ = Descriptor(ends[0]);
  pipe_in_ = Descriptor(ends[1]);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, pipe_out_.get(), STDIN_FILENO);
  if (lock_) posix_spawn_file_actions_adddup2(&files, lock_.get(), lock_.get());
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  const char* script = R"(trap '' HUP INT TERM; read -r line || command -p rm -rf -- "$@")";
  std::array<const char*, 7> words{"sh", "-c", script, "patchfeed", folder_.c_str(), lock_path_.c_str(), nullptr};
  std::array<char*, 1> no_variables{};
  if (posix_spawn(&cleaner_, "/bin/sh", &files, &attributes, const_cast<char**>(words.data()), no_variables.data()) !=
      0) {
    cleaner_ = 0;
  }
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
}

void StagingPath::remove() noexcept {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
  if (lock_) unlink(lock_path_.c_str());
  if (cleaner_ != 0 && write(pipe_in_.get(), "\n", 1) == 1) TEMP_FAILURE_RETRY(waitpid(cleaner_, nullptr, 0));
}

void StagingPath::publish_folder() {
  const std::string staged = get();
  const Descriptor folder(open(staged.c_str(), O_RDONLY | O_CLOEXEC));
  if (!folder || syncfs(folder.get()) != 0) fail_to_write(path_);
  // A folder cannot be renamed over a full one. The old one trades places with it, or failing that steps aside.
  if (renameat2(AT_FDCWD, staged.c_str(), AT_FDCWD, path_.c_str(), RENAME_EXCHANGE) == 0) return;
  if (std::rename(path_.c_str(), (folder_ + "/old").c_str()) != 0 && errno != ENOENT) fail_to_write(path_);
  if (std::rename(staged.c_str(), path_.c_str()) != 0) fail_to_write(path_);
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  file_.emplace(path_, 0666);
  if (file_->has_name()) {
    file_.reset();
    file_.emplace(path_, 0666, staging_.emplace(path_).get());
  }
  if (!*file_) fail_to_write(path_);
}

void OutputFile::publish() {
  if (!file_->publish()) fail_to_write(path_);
}

}  // namespace patchfeed
