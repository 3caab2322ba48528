#include "client/daemon_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>
#include <utility>

namespace patchfeed::test {

DaemonProcess::DaemonProcess(std::vector<std::string> flags) : flags_(std::move(flags)) { start(); }

void DaemonProcess::start() {
  std::vector<std::string> words{PATCHFEEDD,
                                 "--root",
                                 std::filesystem::temp_directory_path(),
                                 "--listen",
                                 address(),
                                 "--cache-dir",
                                 scratch_.path("cache")};
  words.insert(words.end(), flags_.begin(), flags_.end());
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
  std::filesystem::remove(scratch_.path("log"));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, scratch_.path("log").c_str(), O_WRONLY | O_CREAT, 0600);
  const int failure = posix_spawn(&pid_, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw std::runtime_error("cannot start " PATCHFEEDD);
  const auto log = [&] { return (std::ostringstream() << std::ifstream(scratch_.path("log")).rdbuf()).str(); };
  for (int tries = 0; tries < 6000 && log().find("listening") == std::string::npos; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

DaemonProcess::~DaemonProcess() {
  if (pid_ == 0) return;
  signal(SIGCONT);
  signal(SIGTERM);
  int status = -1;
  waitpid(pid_, &status, 0);
  EXPECT_EQ(status, 0) << std::ifstream(scratch_.path("log")).rdbuf();
}

void DaemonProcess::signal(int number) const { ::kill(pid_, number); }

void DaemonProcess::kill() {
  signal(SIGKILL);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

}  // namespace patchfeed::test
