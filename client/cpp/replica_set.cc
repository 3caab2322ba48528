#include "client/replica_set.h"

#include "base/error.h"
#include "base/tally.h"
#include "base/text.h"
#include "wire/address.h"

namespace patchfeed {
namespace {

using State = Replica::State;

constexpr std::chrono::seconds kOrderlyClose(2);
constexpr std::chrono::milliseconds kLookupEvery(3000);
constexpr std::chrono::milliseconds kLookupAgainAfterFault(500);
constexpr double kSecondsForOthersToOpen = 2;
constexpr double kSecondsUntilWarning = 5;

}  // namespace

ReplicaSet::ReplicaSet(Common& common) : common_(common) {
  if (common.options.address.empty()) {
    resolved_ = true;
    replicas_.emplace_back(common_, Endpoint{});
  } else {
    resolver_ = std::jthread([this] { follow_addresses(); });
  }
}

ReplicaSet::~ReplicaSet() {
  std::vector<std::shared_ptr<Link>> links;
  Monitor::Lock lock(common_.monitor->mutex);
  closing_ = true;
  closed_.notify_one();
  for (Replica& replica : replicas_) {
    replica.retire();
    if (replica.link() && replica.link()->usable()) links.push_back(replica.link());
  }
  // An orderly end tells us that the daemon has its memory back, so that a stream opened next finds it free.
  lock.unlock();
  for (const std::shared_ptr<Link>& link : links) link->finish_writing();
  lock.lock();
  common_.monitor->changed.wait_for(lock, kOrderlyClose, [&] { return std::ranges::all_of(links, &Link::ended); });
  lock.unlock();
  resolver_ = {};
}

void ReplicaSet::follow_addresses() {
  const std::vector<std::string> addresses = split_addresses(common_.options.address);
  while (true) {
    std::string fault;
    for (const std::string& address : addresses) {
      try {
        const std::vector<Endpoint> endpoints = resolve(address);
        std::list<Replica> dropped;  // outlives the lock
        const std::lock_guard lock(common_.monitor->mutex);
        if (closing_) return;
        update(address, endpoints, dropped);
      } catch (const std::exception& error) {
        fault = error.what();
      }
    }
    Monitor::Lock lock(common_.monitor->mutex);
    resolved_ = true;
    lookup_fault_ = fault;
    common_.monitor->changed.notify_all();
    if (std::ranges::none_of(addresses, has_host_name)) return;
    if (closed_.wait_for(lock, fault.empty() ? kLookupEvery : kLookupAgainAfterFault, [&] { return closing_; })) return;
  }
}

// A replica that has left the name's records is kept for as long as it serves.
void ReplicaSet::update(const std::string& address, const std::vector<Endpoint>& endpoints,
                        std::list<Replica>& dropped) {
  for (auto next = replicas_.begin(); next != replicas_.end();) {
    const auto replica = next++;
    const bool listed =
        replica->endpoint().address != address || std::ranges::count(endpoints, replica->endpoint()) > 0;
    if (!listed && replica->state() != State::kUp) dropped.splice(dropped.end(), replicas_, replica);
  }
  for (const Endpoint& endpoint : endpoints) {
    if (std::ranges::count(replicas_, endpoint, &Replica::endpoint) == 0) replicas_.emplace_back(common_, endpoint);
  }
}

const Replica* ReplicaSet::find(State state) const {
  const auto found = std::ranges::find(replicas_, state, &Replica::state);
  return found == replicas_.end() ? nullptr : &*found;
}

const Error* ReplicaSet::find_fault(ErrorCode code) const {
  for (const Replica& replica : replicas_) {
    if (replica.fault() && replica.fault()->code() == code) return &*replica.fault();
  }
  return nullptr;
}

std::string ReplicaSet::causes() const {
  std::vector<std::string> causes;
  if (!lookup_fault_.empty()) causes.push_back(lookup_fault_);
  bool dropped = false;
  for (const Replica& replica : replicas_) {
    if (!replica.fault()) continue;
    causes.emplace_back(replica.fault()->what());
    dropped = dropped || replica.hung_up();
  }
  const char* hint = "; a daemon also hangs up on a client that lacks TLS, a client certificate or the right user";
  return list_text(causes, 3) + (dropped && !running_ ? hint : "");
}

bool ReplicaSet::opened() {
  if (const Replica* refused = find(State::kRefused)) throw *refused->fault();
  require_reachable();
  if (find(State::kUp) == nullptr) return false;
  if (!first_up_) first_up_ = steady_seconds();
  const bool others_due = !resolved_ || find(State::kUntried) != nullptr || find(State::kOpening) != nullptr;
  if (others_due && steady_seconds() < *first_up_ + kSecondsForOthersToOpen) return false;
  served();
  return running_ = true;
}

// A daemon that is connected may be slow rather than stuck, so it is waited for, but not without a word.
void ReplicaSet::warn_if_silent() {
  const double now = steady_seconds();
  silence_began_ = std::max(silence_began_.value_or(now), common_.last_progress);
  if (now - *silence_began_ < std::max(common_.options.connect_timeout, kSecondsUntilWarning)) return;
  const Replica* awaited = find(State::kUp) != nullptr ? find(State::kUp) : find(State::kOpening);
  common_.warn(
      fmt::format("{} has been silent for {:.0f} s; still waiting, so see whether it is paused, or a disk or server "
                  "that it reads hangs",
                  awaited->endpoint().text(), now - *silence_began_));
  silence_began_ = std::numeric_limits<double>::infinity();
}

void ReplicaSet::require_reachable() {
  if (find(State::kUp) != nullptr || find(State::kOpening) != nullptr) return warn_if_silent();
  silence_began_.reset();
  if (!outage_began_) outage_began_ = steady_seconds();
  if (!resolved_ || find(State::kUntried) != nullptr) return;
  const Replica* refused = find(State::kRefused);
  if (refused != nullptr && find(State::kDown) == nullptr) throw *refused->fault();
  // Once running, the memory that a daemon lacks may be that of our own lost stream, which is about to come back.
  const Error* too_small = find_fault(ErrorCode::kResources);
  if (too_small != nullptr && !running_) throw *too_small;

  const double waited = steady_seconds() - *outage_began_;
  const double timeout = common_.options.connect_timeout;
  const std::string who = common_.options.address.empty() ? "the private daemon" : common_.options.address;
  if (waited < timeout) {
    if (waited > kSecondsUntilWarning && !running_ && !std::exchange(warned_, true)) {
      common_.warn(fmt::format("{}: no daemon answers yet ({}); waiting for up to {:g} s", who, causes(), timeout));
    }
    return;
  }
  outage_began_.reset();  // whoever tries again waits again
  // One that was left out all along is not why the others are gone.
  if (refused != nullptr && refused->has_served()) throw *refused->fault();
  if (too_small != nullptr) throw *too_small;
  if (running_) {
    fail(
        ErrorCode::kUnavailable,
        "{}: lost, and not serving again within {:g} s ({}); start it again, then go on, or open a new loader and load "
        "this one's state_dict(); connect_timeout sets the wait",
        who, timeout, causes());
  }
  fail(ErrorCode::kUnavailable,
       "{}: no daemon answers within {:g} s ({}); start patchfeedd there, raise connect_timeout, or give no address "
       "for a private one",
       who, timeout, causes());
}

}  // namespace patchfeed
