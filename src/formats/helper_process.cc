#include "formats/helper_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "base/error.h"
#include "base/program.h"
#include "formats/helper_socket.h"

namespace patchfeed {
namespace {

// A helper limits its own processor time. This is for one that has been stopped.
constexpr time_t kLongestSilenceSeconds = 600;

}  // namespace

HelperProcess::HelperProcess(const HelperProgram& program, const std::string& file) : parent_(getpid()) {
  const std::string path = installed_program(program.name);
  if (const int failure = start(path, program.sockets); failure != 0) {
    fail(ErrorCode::kUnavailable, "{}: {} needs {}, which cannot be started: {}; {}", file, program.purpose, path,
         errno_text(failure),
         failure == ENOENT ? "install it with the rest of patchfeed" : "check its mode, and ulimit");
  }
  if (int64_t protocol = 0; receive_message(socket(), protocol) && protocol == program.protocol) return;
  stop();
  fail(ErrorCode::kUnavailable,
       "{}: {} needs {}, which ended as it started or is of another release; run it to see why, or restart after an "
       "upgrade",
       file, program.purpose, path);
}

bool HelperProcess::has_ended() const {
  char byte = 0;
  return recv(socket(), &byte, 1, MSG_DONTWAIT | MSG_PEEK) >= 0 || errno != EAGAIN;
}

bool HelperProcess::is_inherited() const { return getpid() != parent_; }

int HelperProcess::start(std::string path, int sockets) {
  std::vector<Descriptor> theirs;
  for (int number = 0; number < sockets; ++number) {
    std::array<int, 2> ends{-1, -1};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return errno;
    sockets_.emplace_back(ends[0]);
    const Descriptor other(ends[1]);
    // Above the descriptors that they will be moved to.
    if (!theirs.emplace_back(fcntl(other.get(), F_DUPFD_CLOEXEC, helper_socket(sockets)))) return errno;
    const timeval silence{.tv_sec = kLongestSilenceSeconds};
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
      setsockopt(ends[0], SOL_SOCKET, option, &silence, sizeof(silence));
  }

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int number = 0; number < sockets; ++number)
    posix_spawn_file_actions_adddup2(&actions, theirs[number].get(), helper_socket(number));
  // Libraries print what they meet in a file.
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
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
  const std::array<char*, 2> words{path.data(), nullptr};
  const int failure = posix_spawn(&pid_, path.c_str(), &actions, &attributes, words.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return failure;
}

void HelperProcess::stop() const {
  // It is no child of a forked process, nor any longer of a program that reaps all of its own.
  if (waitpid(pid_, nullptr, WNOHANG) != 0) return;
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

}  // namespace patchfeed
