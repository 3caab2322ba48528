#include "client/private_daemon.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "base/error.h"
#include "base/program.h"
#include "client/affinity.h"
#include "wire/private_daemon.h"

namespace patchfeed {
namespace {

// glibc before 2.34 has no action that closes a range.
void close_inherited(posix_spawn_file_actions_t& actions, int lowest) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end; !error && entry != end;
       entry.increment(error)) {
    const int number = std::stoi(entry->path().filename());
    if (number >= lowest) posix_spawn_file_actions_addclose(&actions, number);
  }
}

constexpr int kStopMilliseconds = 5000;

// PATCHFEED_DAEMON, else the one installed with this code, else whichever PATH has.
std::string daemon_program() {
  if (std::string chosen = environment("PATCHFEED_DAEMON"); !chosen.empty()) return chosen;
  const std::string installed = installed_program("patchfeedd");
  return access(installed.c_str(), X_OK) == 0 ? installed : "patchfeedd";
}

// Ours, and the child's. The child's is numbered above the descriptors that it will be moved to.
std::pair<Descriptor, Descriptor> socket_pair(int flags) {
  std::array<int, 2> ends{-1, -1};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0, ends.data()) == 0) {
    Descriptor ours(ends[0]);
    Descriptor theirs(fcntl(Descriptor(ends[1]).get(), F_DUPFD_CLOEXEC, kPrivateLifeline + 1));
    if (theirs) return {std::move(ours), std::move(theirs)};
  }
  fail(ErrorCode::kUnavailable, "cannot create a socket: {}; raise ulimit -n", errno_text());
}

pid_t spawn(std::vector<std::string> words, const Descriptor& connection, const Descriptor& lifeline) {
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, connection.get(), kPrivateConnection);
  posix_spawn_file_actions_adddup2(&actions, lifeline.get(), kPrivateLifeline);
  close_inherited(actions, kPrivateLifeline + 1);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  // A group of its own, so that Ctrl-C reaches the trainer alone, which may want to go on or save its state. Not a
  // session: the scheduler would then share the CPUs between the two as wholes.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t pid = 0;
  const int failure = posix_spawnp(&pid, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) {
    fail(ErrorCode::kUnavailable, "{}: cannot start it: {}; put it on PATH, set PATCHFEED_DAEMON, or give an address",
         words[0], errno_text(failure));
  }
  return pid;
}

}  // namespace

PrivateDaemon::PrivateDaemon(const Options& options, const std::string& listen) {
  std::vector<std::string> words{daemon_program(), "--private", "--root=/"};
  if (!listen.empty()) words.push_back("--listen=" + listen);
  if (!options.memory.empty()) words.push_back("--memory=" + options.memory);
  if (!options.cache_dir.empty()) words.push_back("--cache-dir=" + options.cache_dir);
  if (!options.cache_size.empty()) words.push_back("--cache-size=" + options.cache_size);
  {
    auto [connection, their_connection] = socket_pair(SOCK_NONBLOCK);
    auto [lifeline, their_lifeline] = socket_pair(0);
    const WithoutOpenMpBinding unbound;
    pid_ = spawn(std::move(words), their_connection, their_lifeline);
    connection_ = std::move(connection);
    lifeline_ = std::move(lifeline);
  }
  await_start();
}

PrivateDaemon::~PrivateDaemon() { stop(); }

bool PrivateDaemon::has_ended() const {
  siginfo_t child{};
  return waitid(P_PID, pid_, &child, WEXITED | WNOHANG | WNOWAIT) != 0 || child.si_pid != 0;
}

void PrivateDaemon::await_start() {
  std::string report(4096, '\0');
  const ssize_t length = TEMP_FAILURE_RETRY(recv(lifeline_.get(), report.data(), report.size(), 0));
  if (length == 1 && report[0] == 0) return;
  stop();
  if (length > 1) throw Error(static_cast<ErrorCode>(report[0]), report.substr(1, length - 1));
  fail(ErrorCode::kUnavailable, "{}: ended as it started; see its message on stderr", daemon_program());
}

void PrivateDaemon::stop() {
  // Unlike close, this reaches the daemon even if a forked child holds a copy.
  shutdown(lifeline_.get(), SHUT_WR);
  pollfd exited{lifeline_.get(), POLLIN, 0};
  if (TEMP_FAILURE_RETRY(poll(&exited, 1, kStopMilliseconds)) == 0) kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

}  // namespace patchfeed
