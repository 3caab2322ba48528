#include "formats/dicom/helper.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/system.h"
#include "base/tally.h"

namespace patchfeed::dicom {
namespace {

namespace fs = std::filesystem;

// A helper limits its own processor time. This is for one that has been stopped.
constexpr time_t kLongestSilenceSeconds = 600;

// The one that was built or installed with this code: beside a program, in a Python package, or beside a library's
// folder.
std::string find_program() {
  Dl_info library{};
  std::error_code error;
  // Only a shared library's name is a path that can be trusted.
  const bool is_library = dladdr(reinterpret_cast<void*>(find_program), &library) != 0 &&
                          fs::path(library.dli_fname).filename().native().find(".so") != std::string::npos;
  const fs::path own = is_library ? fs::canonical(library.dli_fname, error) : fs::read_symlink("/proc/self/exe", error);
  for (const char* relative : {".", "bin", PATCHFEED_BIN_FROM_LIB, "../bin"}) {
    const fs::path candidate = own.parent_path() / relative / "patchfeed-dicom";
    if (access(candidate.c_str(), X_OK) == 0) return candidate.lexically_normal();
  }
  return own.parent_path() / "patchfeed-dicom";
}

class Helper {
 public:
  // `name` is for messages.
  explicit Helper(const std::string& name) {
    static const std::string program = find_program();
    if (const int failure = start(program); failure != 0) {
      fail(ErrorCode::kUnavailable, "{}: reading DICOM needs {}, which cannot be started: {}; {}", name, program,
           errno_text(failure),
           failure == ENOENT ? "install it with the rest of patchfeed" : "check its mode, and ulimit");
    }
    int64_t protocol = 0;
    if (receive(std::as_writable_bytes(std::span(&protocol, 1))) && protocol == kProtocol) return;
    stop();
    fail(
        ErrorCode::kUnavailable,
        "{}: reading DICOM needs {}, which ended as it started or is of another release; run it to see why, or restart "
        "after an upgrade",
        name, program);
  }
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;
  ~Helper() { stop(); }

  // Empty if it has died, or `room` refused its answer.
  std::optional<Outcome> ask(const Request& request, std::span<const std::byte> bytes,
                             FunctionRef<std::span<std::byte>(int64_t)> room) {
    Reply reply;
    if (!send(std::as_bytes(std::span(&request, 1))) || !send(bytes) ||
        !receive(std::as_writable_bytes(std::span(&reply, 1)))) {
      return std::nullopt;
    }
    if (reply.outcome != Outcome::kDone) return reply.outcome;
    if (reply.size < 0 || reply.size > request.memory) return std::nullopt;
    const std::span<std::byte> out = room(reply.size);
    if (std::ssize(out) != reply.size || !receive(out)) return std::nullopt;
    if (request.rows > 0) thread_tally().decode_seconds += reply.cpu_seconds;
    return Outcome::kDone;
  }

  [[nodiscard]] bool has_ended() const {
    char byte = 0;
    return recv(socket_.get(), &byte, 1, MSG_DONTWAIT | MSG_PEEK) >= 0 || errno != EAGAIN;
  }

 private:
  int start(std::string program) {
    std::array<int, 2> ends{-1, -1};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return errno;
    socket_ = Descriptor(ends[0]);
    const Descriptor theirs(ends[1]);
    const timeval silence{.tv_sec = kLongestSilenceSeconds};
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
      setsockopt(ends[0], SOL_SOCKET, option, &silence, sizeof(silence));

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
    // GDCM and its decoders print what they meet in a file.
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    // A group of its own, so that Ctrl-C does not pass for a damaged file.
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    // It gets none of the credentials that the environment may hold.
    std::string libraries = "LD_LIBRARY_PATH=" + environment("LD_LIBRARY_PATH");
    const std::array<char*, 2> variables{libraries.ends_with('=') ? nullptr : libraries.data(), nullptr};
    const std::array<char*, 2> words{program.data(), nullptr};
    const int failure = posix_spawn(&pid_, program.c_str(), &actions, &attributes, words.data(), variables.data());
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
  }

  void stop() const {
    // It is no child of a forked process, nor any longer of a program that reaps all of its own.
    if (waitpid(pid_, nullptr, WNOHANG) != 0) return;
    kill(pid_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
  }

  [[nodiscard]] bool send(std::span<const std::byte> bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
      if (count <= 0) return false;
      bytes = bytes.subspan(count);
    }
    return true;
  }

  [[nodiscard]] bool receive(std::span<std::byte> out) const {
    while (!out.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(recv(socket_.get(), out.data(), out.size(), MSG_WAITALL));
      if (count <= 0) return false;
      out = out.subspan(count);
    }
    return true;
  }

  Descriptor socket_;
  pid_t pid_ = 0;
};

class IdleHelpers {
 public:
  // It is never destroyed, since threads may read while the process exits. Helpers end when their sockets close.
  static IdleHelpers& all() {
    static IdleHelpers* const helpers = [] {
      // A forked child must not talk to its parent's.
      pthread_atfork([] { all().mutex_.lock(); }, [] { all().mutex_.unlock(); },
                     [] {
                       all().helpers_.clear();
                       all().mutex_.unlock();
                     });
      return new IdleHelpers;
    }();
    return *helpers;
  }

  // The one that was used last, so that a surplus runs out its idle time. Null if there is none.
  std::unique_ptr<Helper> take() {
    const std::lock_guard lock(mutex_);
    while (!helpers_.empty() && helpers_.front()->has_ended()) helpers_.erase(helpers_.begin());
    if (helpers_.empty()) return nullptr;
    std::unique_ptr<Helper> helper = std::move(helpers_.back());
    helpers_.pop_back();
    return helper;
  }

  void put(std::unique_ptr<Helper> helper) {
    const std::lock_guard lock(mutex_);
    helpers_.push_back(std::move(helper));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Helper>> helpers_;
};

}  // namespace

Outcome ask_helper(const std::string& name, Request request, std::span<const std::byte> bytes,
                   FunctionRef<std::span<std::byte>(int64_t)> room) {
  request.size = std::ssize(bytes);
  // A helper may have been ending anyway, or have been hurt by another file, so only a new one's failure counts.
  for (const bool is_last : {false, true}) {
    std::unique_ptr<Helper> helper = is_last ? nullptr : IdleHelpers::all().take();
    const bool is_new = !helper;
    if (is_new) helper = std::make_unique<Helper>(name);
    const std::optional<Outcome> outcome = helper->ask(request, bytes, room);
    if (outcome == Outcome::kDone || outcome == Outcome::kNeedsMore) {
      IdleHelpers::all().put(std::move(helper));
      return *outcome;
    }
    if (outcome && (is_new || is_last)) return *outcome;
  }
  return Outcome::kDamaged;
}

}  // namespace patchfeed::dicom
