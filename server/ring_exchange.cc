#include "server/ring_exchange.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <deque>
#include <vector>

#include "base/digest.h"
#include "base/error.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

constexpr size_t kMaxWaiting = 64;

std::string random_token() {
  std::string token(kRingTokenBytes, '\0');
  if (getrandom(token.data(), token.size(), 0) != std::ssize(token)) {
    fail(ErrorCode::kInternal, "cannot get random bytes: {}", errno_text());
  }
  return token;
}

}  // namespace

std::string random_name() { return Digest().add(random_token()).hex(); }

RingExchange::RingExchange(const Addresses& addresses, std::optional<gid_t> group) : stop_(eventfd(0, EFD_CLOEXEC)) {
  if (!addresses.socket.empty()) beside_.emplace(ring_socket_name(addresses.socket, ""), group);
  if (!beside_ || !addresses.tcp.empty()) {
    abstract_name_ = random_name();
    abstract_ = listen_on_unix(ring_socket_name("", abstract_name_));
  }
  if (!stop_ || (!abstract_name_.empty() && !abstract_)) {
    fail(ErrorCode::kUnavailable, "cannot listen for shared memory's clients: {}; check ulimit -n", errno_text());
  }
  thread_ = std::jthread([this] { serve(); });
}

RingExchange::~RingExchange() { eventfd_write(stop_.get(), 1); }

std::string RingExchange::offer(std::weak_ptr<const Descriptor> ring) {
  std::string token = random_token();
  const std::lock_guard lock(mutex_);
  std::erase_if(offers_, [](const auto& entry) { return entry.second.expired(); });
  offers_[token] = std::move(ring);
  return token;
}

// Never waits for one client, which may be stopped between connecting and sending.
void RingExchange::serve() {
  std::deque<Descriptor> waiting;
  while (true) {
    std::vector<pollfd> watched{
        {stop_.get(), POLLIN, 0}, {abstract_.get(), POLLIN, 0}, {beside_ ? beside_->socket().get() : -1, POLLIN, 0}};
    const size_t first_client = watched.size();
    for (const Descriptor& client : waiting) watched.push_back({client.get(), POLLIN, 0});
    if (poll(watched.data(), watched.size(), -1) <= 0) continue;
    if (watched[0].revents != 0) return;
    for (size_t i = first_client; i < watched.size(); ++i) {
      if (watched[i].revents != 0) answer(std::exchange(waiting[i - first_client], {}));
    }
    if (watched[1].revents != 0) waiting.push_back(accept_connection(abstract_));
    if (watched[2].revents != 0) {
      Descriptor client = accept_connection(beside_->socket());
      if (client && beside_->admits(client)) waiting.push_back(std::move(client));
    }
    std::erase_if(waiting, [](const Descriptor& client) { return !client; });
    while (waiting.size() > kMaxWaiting) waiting.pop_front();
  }
}

void RingExchange::answer(const Descriptor& client) {
  std::string token(kRingTokenBytes, '\0');
  if (recv(client.get(), token.data(), token.size(), 0) != std::ssize(token)) return;
  std::unique_lock lock(mutex_);
  const auto offered = offers_.extract(token);
  lock.unlock();
  if (const auto ring = offered ? offered.mapped().lock() : nullptr) send_descriptor(client, ring->get());
}

}  // namespace patchfeed
