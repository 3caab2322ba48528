#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <random>

#include "base/error.h"
#include "base/function_ref.h"
#include "base/text.h"
#include "client/private_daemon.h"
#include "commands.h"
#include "wire/private_daemon.h"
#include "wire/ring.h"

namespace patchfeed::cli {
namespace {

// As a shell reports them.
constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;
constexpr int kEndedBySignal = 128;

// An unused address. It needs no folder of its own, which nobody could remove if we were killed: the daemon makes its
// sockets for this user alone, and unlinks them when it ends.
class SocketAddress {
 public:
  SocketAddress() {
    std::random_device random;
    const std::string name = fmt::format("/patchfeed-{:08x}{:08x}.sock", random(), random());
    for (const std::string& folder : {environment("XDG_RUNTIME_DIR"), environment("TMPDIR"), std::string("/tmp")}) {
      text_ = fmt::format("unix:{}{}", folder, name);
      const bool fits = ring_socket_name(text_, "").size() < sizeof(sockaddr_un::sun_path);
      // gRPC reads an address as a URI, in which some characters are special.
      const bool plain = folder.starts_with('/') && folder.find_first_of("%?# ") == std::string::npos;
      if (fits && plain && access(folder.c_str(), W_OK | X_OK) == 0) return;
    }
    fail(ErrorCode::kUnavailable, "no folder for the daemon's socket; set TMPDIR to a writable one with a short path");
  }
  SocketAddress(const SocketAddress&) = delete;
  SocketAddress& operator=(const SocketAddress&) = delete;
  // In case the daemon was killed.
  ~SocketAddress() {
    unlink(unix_socket_path(text_).c_str());
    unlink(ring_socket_name(text_, "").c_str());
    unlink(ranks_file().c_str());
  }

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] std::string ranks_file() const { return unix_socket_path(text_) + kRanksFileSuffix; }

 private:
  std::string text_;
};

// A fork, since posix_spawn cannot ask for a signal at the parent's death. This process has one thread.
pid_t start_command(std::vector<std::string> words, const sigset_t& signal_mask) {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) fail(ErrorCode::kResources, "{}: cannot start it: {}; check ulimit -u", words[0], errno_text());
  if (child > 0) return child;

  // SIGTERM rather than SIGKILL, so that a launcher can end its workers.
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != parent) _exit(kEndedBySignal + SIGTERM);
  sigprocmask(SIG_SETMASK, &signal_mask, nullptr);
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  execvp(argv[0], argv.data());
  const int cause = errno;
  fmt::print(stderr, "patchfeed: {}: cannot run it: {}; check the name and PATH\n", printable(words[0]),
             errno_text(cause));
  _exit(cause == ENOENT ? kNotFound : kCannotExecute);
}

int run_to_end(const std::vector<std::string>& words, FunctionRef<void()> on_other_child) {
  std::signal(SIGCHLD, SIG_DFL);  // if ignored, the status would be lost
  sigset_t watched;
  sigset_t original;
  sigemptyset(&watched);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) sigaddset(&watched, number);
  sigprocmask(SIG_BLOCK, &watched, &original);
  const pid_t command = start_command(words, original);
  while (true) {
    siginfo_t signal{};
    if (sigwaitinfo(&watched, &signal) < 0) continue;
    if (signal.si_signo != SIGCHLD) {
      // The terminal sends Ctrl-C to the command too, and a second one would cut its clean-up short.
      const bool from_keyboard = signal.si_code == SI_KERNEL && signal.si_signo != SIGHUP;
      if (!from_keyboard || getpgid(command) != getpgrp()) kill(command, signal.si_signo);
    } else if (int status = 0; waitpid(command, &status, WNOHANG) == command) {
      return WIFEXITED(status) ? WEXITSTATUS(status) : kEndedBySignal + WTERMSIG(status);
    } else {
      on_other_child();
    }
  }
}

int run_with_daemon(const RunFlags& flags) {
  if (flags.command.empty()) {
    fail(ErrorCode::kUsage, "run: no command; put it after --, as in: patchfeed run -- torchrun train.py");
  }
  const SocketAddress address;
  const Options options{
      .memory = flags.cache.memory, .cache_dir = flags.cache.cache_dir, .cache_size = flags.cache.cache_size};
  std::optional<PrivateDaemon> daemon(std::in_place, options, address.text());
  if (!Descriptor(open(address.ranks_file().c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600))) {
    fail(ErrorCode::kUnavailable, "{}: cannot create it: {}; set XDG_RUNTIME_DIR to a writable folder",
         address.ranks_file(), errno_text());
  }
  setenv("PATCHFEED_ADDRESS", address.text().c_str(), 1);
  return run_to_end(flags.command, [&] {
    if (!daemon || !daemon->has_ended()) return;
    fmt::print(stderr, "patchfeed: warning: the daemon ended; starting it again\n");
    try {
      daemon.emplace(options, address.text());
    } catch (const Error& error) {
      // The command may yet save its state.
      fmt::print(stderr, "patchfeed: {}\n", printable(error.what()));
    }
  });
}

}  // namespace

void run_command(const RunFlags& flags) { std::exit(run_with_daemon(flags)); }

}  // namespace patchfeed::cli
