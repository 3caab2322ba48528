#include "server/daemon.h"

#include <malloc.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"
#include "engine/sizing.h"
#include "server/log.h"
#include "server/metrics.h"
#include "server/service.h"
#include "server/stuck_reads.h"
#include "server/tcp_listener.h"
#include "store/object_store.h"
#include "wire/private_daemon.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

constexpr std::chrono::milliseconds kDrainWithin(2000);
constexpr std::chrono::milliseconds kExitWithin(4500);
// As many connections with no stream as take about a quarter of the allowance for growth.
constexpr int kMostIdle = 128;
constexpr int kMostIdleWithTls = 32;

// Keeps the resident set close to what the budget counts.
void keep_memory_tight() {
  // Else one touched byte of a stack or heap may take 2 MiB. Since Linux 6.18 files can keep their huge pages.
  constexpr int kExceptWhereAdvised = 2;
  if (prctl(PR_SET_THP_DISABLE, 1, kExceptWhereAdvised, 0, 0) != 0) prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  mallopt(M_MMAP_THRESHOLD, kMiB);  // fixed; glibc would raise it, and keep what is freed
  mallopt(M_TRIM_THRESHOLD, kMiB);
  mallopt(M_ARENA_MAX, 8);
}

// The usual soft limit of 1024 is for programs that use select(), and is too few for the streams and files of a pool.
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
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

StorageOptions storage_options(const DaemonFlags& flags, int64_t memory) {
  // A private daemon reads what its user can.
  return {.roots = flags.is_private ? Roots::everything() : flags.roots,
          .memory = memory,
          .cache_dir = flags.cache_dir,
          .cache_size = parse_bytes(flags.cache_size, "--cache-size"),
          .remote = std::make_shared<RemoteOptions>(
              RemoteOptions{flags.remote_timeout, flags.instance_metadata, flags.forbidden_is_absent})};
}

void tell_parent(char code, std::string_view message) {
  const std::string report = code + std::string(message);
  send(kPrivateLifeline, report.data(), report.size(), MSG_NOSIGNAL);
}

// The way from the listeners to the service.
struct Entrance {
  const std::optional<UnixListener>& unix_listener;
  const std::optional<TcpListener>& tcp_listener;
  Connections& connections;
  Service& service;
  Activity& activity;
  const ObjectStore& objects;

  [[nodiscard]] std::vector<const Descriptor*> listeners() const {
    std::vector<const Descriptor*> all;
    if (unix_listener) all.push_back(&unix_listener->socket());
    if (!tcp_listener) return all;
    for (const Descriptor& socket : tcp_listener->sockets()) all.push_back(&socket);
    return all;
  }

  // While there is no room, a client stays in the kernel's queue, where it costs the daemon nothing.
  void admit_from(const Descriptor& listener) const {
    if (!connections.make_room()) return std::this_thread::sleep_for(std::chrono::milliseconds(2));
    Descriptor connection = accept_connection(listener);
    if (!connection) return;
    if (!unix_listener || &listener != &unix_listener->socket()) {
      return service.adopt_tcp(listener, std::move(connection));
    }
    if (unix_listener->admits(connection)) return service.adopt(std::move(connection));
    activity.count_error(ErrorCode::kAccess);
  }
};

// Lets clients in until a signal comes, which is true, or a private daemon's parent ends. The parent's forked children
// inherit its end of the lifeline, so its death is watched for as well.
bool admit_until_end(const Entrance& entrance, const Descriptor& signals, bool is_private, pid_t parent) {
  const std::vector<const Descriptor*> listeners = entrance.listeners();
  std::vector<pollfd> watched{{signals.get(), POLLIN, 0}, {is_private ? kPrivateLifeline : -1, POLLIN, 0}};
  const size_t first_listener = watched.size();
  for (const Descriptor* listener : listeners) watched.push_back({listener->get(), POLLIN, 0});
  while (!is_private || getppid() == parent) {
    if (poll(watched.data(), watched.size(), 250) <= 0) {
      entrance.connections.queue_is_empty();
      entrance.objects.close_idle_connections();
      continue;
    }
    if (watched[0].revents != 0 || watched[1].revents != 0) return watched[0].revents != 0;
    for (size_t i = 0; i < listeners.size(); ++i) {
      if (watched[first_listener + i].revents != 0) entrance.admit_from(*listeners[i]);
    }
  }
  return false;
}

// A thread can be stuck for good, as on a dead mount. What is written to the cache is atomic, so nothing is lost,
// but whoever supervises the daemon should learn of it.
void limit_the_exit() {
  std::thread([] {
    std::this_thread::sleep_for(kExitWithin);
    // The log may be what is stuck.
    std::thread([] {
      log_event(Severity::kError, "stopped", "stopped without waiting for work that is stuck");
    }).detach();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    _exit(1);
  }).detach();
}

void serve(const DaemonFlags& flags) {
  const pid_t parent = getppid();
  const Descriptor signals = take_over_signals();
  keep_memory_tight();
  raise_descriptor_limit();
  // A private daemon's client does the reporting.
  start_log(flags.log_format, flags.is_private ? "off" : flags.log_level);
  umask(0077);  // the sockets and the cache are this user's alone

  const Addresses addresses = addresses_of(flags);
  const Admission admission = admission_of(flags, addresses);
  const int64_t memory = parse_bytes(flags.memory, "--memory");
  Storage storage(storage_options(flags, memory));
  if (flags.page_cache == "drop") storage.files.drop_pages_after_reads();
  Workers workers(storage, worker_count(memory, flags.threads));
  const Budget::Share base = reserve_base(storage.budget, resident_set().now, workers.threads());
  const std::jthread stuck_reads = log_stuck_reads(storage.files.watchdog());

  std::optional<UnixListener> listener;
  if (!addresses.socket.empty()) listener.emplace(unix_socket_path(addresses.socket), admission.socket_group);
  RingExchange rings(addresses, admission.socket_group);
  Activity activity(flags.max_streams);
  Resources resources{storage, workers, rings, activity, io_mode(flags), base.bytes(), random_name()};
  std::optional<Metrics> metrics;
  if (!flags.metrics.empty()) {
    const std::string& address = metrics.emplace(resources, flags.metrics).address();
    log_event(Severity::kInfo, "metrics", fmt::format("metrics are at http://{}/metrics", address),
              {{"address", address}});
  }
  std::optional<TcpListener> tcp_listener;
  if (admission.serves_tcp) tcp_listener.emplace(addresses.tcp);
  Connections connections(admission.certificate.empty() ? kMostIdle : kMostIdleWithTls);
  Service service(resources, admission, connections);
  if (flags.is_private) {
    service.adopt(Descriptor(kPrivateConnection));
    tell_parent(0, "");
  }
  const std::string tcp = tcp_listener ? tcp_listener->address() : "";
  log_event(Severity::kInfo, "listening",
            fmt::format("listening on {}{}{} with {} threads; {} of {} is free for streams", tcp,
                        listener && !tcp.empty() ? " and " : "", addresses.socket, workers.threads(),
                        bytes_text(storage.budget.unreserved()), bytes_text(memory)),
            {{"tcp", tcp}, {"socket", addresses.socket}, {"release", release_version()}});

  const bool signalled = admit_until_end({listener, tcp_listener, connections, service, activity, *storage.objects},
                                         signals, flags.is_private, parent);
  limit_the_exit();
  activity.begin_drain();
  service.withdraw();
  rings.vacate();
  if (flags.is_private && listener && !signalled)
    unlink((unix_socket_path(addresses.socket) + kRanksFileSuffix).c_str());
  listener.reset();
  tcp_listener.reset();
  log_event(Severity::kInfo, "stopping", "stopping");
  if (signalled) activity.await_answers(kDrainWithin);
  storage.objects->cancel();
}

}  // namespace

int run_daemon(const DaemonFlags& flags) {
  try {
    serve(flags);
    return 0;
  } catch (const Error& error) {
    if (!flags.is_private && flags.log_format == "json") {
      log_event(Severity::kError, "start_failed", error.what());
      return error.code() == ErrorCode::kUsage ? 2 : 1;
    }
    if (!flags.is_private) throw;
    tell_parent(static_cast<char>(error.code()), error.what());
    return 1;
  }
}

}  // namespace patchfeed
