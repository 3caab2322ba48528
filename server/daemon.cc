#include "server/daemon.h"

#include <malloc.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "core/error.h"
#include "server/listener.h"
#include "server/log.h"
#include "server/service.h"
#include "server/sizing.h"
#include "wire/private_daemon.h"

namespace patchfeed {
namespace {

// Keeps the resident set close to what the budget counts.
void keep_memory_tight() {
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);  // else one touched byte of a stack or heap may take 2 MiB
  mallopt(M_MMAP_THRESHOLD, kMiB);        // fixed; glibc would raise it, and keep what is freed
  mallopt(M_TRIM_THRESHOLD, kMiB);
  mallopt(M_ARENA_MAX, 8);
}

Descriptor take_over_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return Descriptor(signalfd(-1, &signals, SFD_CLOEXEC));
}

std::optional<IoMode> io_mode(const DaemonFlags& flags) {
  if (flags.page_cache == "drop" && flags.io == "mmap") {
    fail(ErrorCode::kUsage, "--page-cache drop: mapped pages cannot be dropped; leave out --io mmap");
  }
  if (flags.io == "auto" && flags.page_cache == "keep") return std::nullopt;
  return flags.io == "mmap" ? IoMode::kMap : IoMode::kPread;
}

void tell_parent(char code, std::string_view message) {
  const std::string report = code + std::string(message);
  send(kPrivateLifeline, report.data(), report.size(), MSG_NOSIGNAL);
}

// The parent's forked children inherit its end of the lifeline, so its death is watched for as well.
void wait_for_end(const Descriptor& signals, bool is_private, pid_t parent) {
  std::array<pollfd, 2> watched{{{signals.get(), POLLIN, 0}, {is_private ? kPrivateLifeline : -1, POLLIN, 0}}};
  while (poll(watched.data(), watched.size(), is_private ? 250 : -1) <= 0) {
    if (is_private && getppid() != parent) return;
  }
}

void serve(const DaemonFlags& flags) {
  const pid_t parent = getppid();
  const Descriptor signals = take_over_signals();
  keep_memory_tight();
  start_log(flags.is_private);
  umask(0077);  // the sockets and the cache are this user's alone

  const int64_t memory = parse_bytes(flags.memory, "--memory");
  Storage storage({flags.roots, memory, flags.cache_dir, parse_bytes(flags.cache_size, "--cache-size")});
  if (flags.page_cache == "drop") storage.files.drop_pages_after_reads();
  Workers workers(flags.threads > 0 ? flags.threads : default_worker_count(memory));
  const Budget::Share baseline =
      storage.budget.reserve(base_bytes(resident_set().now, workers.threads()),
                             fmt::format("the daemon itself, with {} threads,", workers.threads()));
  const std::string address =
      flags.is_private && flags.listen.empty() ? "" : claim_address(flags.listen, flags.insecure);
  RingExchange rings(address);
  Resources resources{storage, workers, rings, io_mode(flags)};
  Service service(resources, address);
  if (flags.is_private) {
    service.adopt(Descriptor(kPrivateConnection));
    tell_parent(0, "");
  }
  log_info(fmt::format("listening on {} with {} threads; {} of {} is free for streams", service.address(),
                       workers.threads(), bytes_text(storage.budget.unreserved()), bytes_text(memory)));
  wait_for_end(signals, flags.is_private, parent);
  log_info("stopping");
}

}  // namespace

int run_daemon(const DaemonFlags& flags) {
  try {
    serve(flags);
    return 0;
  } catch (const Error& error) {
    if (!flags.is_private) throw;
    tell_parent(static_cast<char>(error.code()), error.what());
    return 1;
  }
}

}  // namespace patchfeed
