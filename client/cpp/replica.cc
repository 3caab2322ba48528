#include "client/replica.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/tally.h"
#include "client/diagnosis.h"
#include "client/private_daemon.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kFirstRetry(20);
constexpr milliseconds kLastRetry(500);
// After a refusal, when each try costs the daemon a reading of every header; or beside another address of one daemon.
constexpr milliseconds kFutileRetry(5000);
constexpr size_t kMaxWarnings = 64;

}  // namespace

void Common::warn(std::string message) {
  if (warnings.size() < kMaxWarnings) warnings.push_back(std::move(message));
}

void Common::warn_once(const std::string& message) {
  if (warned_once.insert(message).second) warn(message);
}

Replica::Replica(Common& common, Endpoint endpoint) : common_(common), endpoint_(std::move(endpoint)) {}

Replica::~Replica() {
  Monitor::Lock lock(common_.monitor->mutex);
  retire();
  const std::shared_ptr<Connection> connection = connection_;
  lock.unlock();
  if (connection) connection->cancel();
}

void Replica::retire() {
  retired_ = true;
  retiring_.notify_one();
}

void Replica::run() {
  for (milliseconds pause = kFirstRetry;; pause = std::min(2 * pause, kLastRetry)) {
    std::optional<Error> fault;
    try {
      attempt();
    } catch (const Error& error) {
      fault = error;
    } catch (const std::exception& exception) {
      fault.emplace(ErrorCode::kInternal, exception.what());
    }
    Monitor::Lock lock(common_.monitor->mutex);
    if (state_ == State::kUp) pause = kFirstRetry;
    record(fault);
    std::pair ended(std::move(link_), std::move(connection_));
    lock.unlock();
    common_.monitor->changed.notify_all();
    ended = {};
    lock.lock();
    const bool futile = state_ == State::kRefused || !fault || fault->code() == ErrorCode::kResources;
    if (retiring_.wait_for(lock, futile ? kFutileRetry : pause, [&] { return retired_; })) return;
  }
}

void Replica::record(const std::optional<Error>& fault) {
  common_.instances.erase(std::exchange(instance_, ""));
  // Memory may come free, and a broken connection can show as an internal error.
  const bool passing = !fault || fault->code() == ErrorCode::kUnavailable || fault->code() == ErrorCode::kResources ||
                       (fault->code() == ErrorCode::kInternal && state_ == State::kUp);
  const bool refused = std::exchange(refusing_, false) || !passing;
  if (state_ == State::kUp) --common_.links;
  // With no other link, a refusal is thrown instead.
  if (fault && !retired_) {
    if (state_ == State::kUp) {
      common_.warn(fmt::format("lost {} ({}); no batch is lost or repeated", endpoint_.text(), fault->what()));
    } else if (common_.links > 0 && (refused || fault->code() == ErrorCode::kResources) &&
               std::exchange(warned_of_, fault->what()) != fault->what()) {
      const std::string who =
          std::string_view(fault->what()).starts_with(endpoint_.text()) ? "" : endpoint_.text() + ": ";
      common_.warn(fmt::format("left out for now: {}{}", who, fault->what()));
    }
  }
  fault_ = fault;
  hung_up_ = std::exchange(accepted_, false);
  state_ = refused ? State::kRefused : State::kDown;
}

void Replica::attempt() {
  std::optional<PrivateDaemon> daemon;
  std::shared_ptr<Connection> connection;
  if (endpoint_.address.empty()) {
    refusing_ = true;  // one that cannot start is not waited for
    connection = std::make_shared<Connection>(daemon.emplace(common_.options).take_connection());
    refusing_ = false;
  } else {
    connection = std::make_shared<Connection>(endpoint_, common_.options);
  }
  {
    const std::lock_guard lock(common_.monitor->mutex);
    if (retired_) return;
    connection_ = connection;
  }
  if (!claim(daemon ? "" : greet(*connection).instance())) return;
  const std::shared_ptr<Link> link = open_link(*connection);
  const std::unique_ptr<DeviceRing> device_ring = pin(*link);
  {
    const std::lock_guard lock(common_.monitor->mutex);
    if (retired_) return;
    link_ = link;
    if (first_slots_ == 0) first_slots_ = link->daemon_slots();
    state_ = State::kUp;
    ++common_.links;
    fault_.reset();
    warned_of_.clear();
  }
  common_.monitor->changed.notify_all();
  link->receive(device_ring.get());
}

v1::Status Replica::greet(const Connection& connection) {
  const double patience = std::clamp(common_.options.connect_timeout, 2.0, 10.0);
  const double deadline = steady_seconds() + patience;
  try {
    return connection.status(false, patience);
  } catch (const Error& error) {
    Monitor::Lock lock(common_.monitor->mutex);
    // What is silent would be silent to a second try too.
    if (retired_ || error.code() != ErrorCode::kUnavailable || steady_seconds() >= deadline) throw;
    lock.unlock();
    const Diagnosis diagnosis = diagnose(endpoint_, common_.options);
    accepted_ = diagnosis.accepted;
    if (diagnosis.cause.empty()) throw;
    fail(ErrorCode::kUnavailable, "{}", diagnosis.cause);
  }
}

bool Replica::claim(const std::string& instance) {
  const std::lock_guard lock(common_.monitor->mutex);
  if (!instance.empty() && !common_.instances.insert(instance).second) return false;
  instance_ = instance;
  // A refusal stands until a try succeeds, or else a trainer would wait through every one of them.
  if (state_ != State::kRefused) state_ = State::kOpening;
  return true;
}

std::shared_ptr<Link> Replica::open_link(const Connection& connection) {
  const auto pass_on = [&](const v1::StreamResponse& notice) {
    const std::lock_guard lock(common_.monitor->mutex);
    common_.last_progress = steady_seconds();
    if (notice.has_progress() && !common_.contents) common_.progress = notice.progress();
    if (notice.has_warning()) common_.warn_once(notice.warning());
    common_.monitor->changed.notify_all();
  };
  v1::Open open = common_.open;
  open.set_max_slots(first_slots_);
  for (open.set_shared_memory(common_.options.transport != "grpc");; open.set_shared_memory(false)) {
    auto link = std::make_shared<Link>(connection, common_.monitor);
    Contents contents = link->open(open, pass_on);
    if (link->attach(endpoint_.address)) {
      // After a fork, copy-on-write could move a page away from under its pinning.
      const std::span<std::byte> ring = link->ring_bytes();
      if (common_.device && !open.shared_memory()) madvise(ring.data(), ring.size(), MADV_DONTFORK);
      agree(std::move(contents));
      return link;
    }
    // A dead daemon's ring is out of reach too, and says nothing of its successor's.
    if (!instance_.empty() && connection.status().instance() != instance_)
      fail(ErrorCode::kUnavailable, "it was restarted");
    link->abandon();
    if (common_.options.transport != "shm") continue;
    refusing_ = true;
    fail(ErrorCode::kUnavailable,
         "{}: its shared memory is out of reach, as from another host; use transport grpc or auto", endpoint_.text());
  }
}

void Replica::agree(Contents contents) {
  const std::lock_guard lock(common_.monitor->mutex);
  if (!common_.contents) {
    common_.contents = std::move(contents);
  } else if (const std::optional<Error> fault = disagreement(*common_.contents, contents)) {
    refusing_ = true;
    fail(fault->code(), "{}: {}", endpoint_.text(), fault->what());
  }
}

std::unique_ptr<DeviceRing> Replica::pin(const Link& link) {
  if (!common_.device) return nullptr;
  std::unique_lock lock(common_.device_mutex);
  if (!common_.device_slots) {
    common_.device_slots = allocate_device_slots(*common_.device, common_.contents->slot_bytes,
                                                 static_cast<int>(link.prefetch()) + kHeldSlots);
    common_.device_prefetch = link.prefetch();
  }
  std::unique_ptr<DeviceRing> ring = open_device_ring(common_.device_slots, link.ring_bytes());
  lock.unlock();
  if (!ring->staging_cause().empty()) {
    const std::lock_guard notices(common_.monitor->mutex);
    common_.warn_once(fmt::format(
        "device: the driver cannot pin the memory that batches arrive in ({}), so each is copied once more on the "
        "host, through a staging buffer; the batches are the same, but may come more slowly{}",
        ring->staging_cause(), link.shares_memory() ? "; compare with transport grpc, which uses private memory" : ""));
  }
  return ring;
}

}  // namespace patchfeed
