#include "server/ring_exchange.h"

#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/digest.h"
#include "core/error.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

std::string random_token() {
  std::string token(kRingTokenBytes, '\0');
  if (getrandom(token.data(), token.size(), 0) != std::ssize(token)) {
    fail(ErrorCode::kInternal, "cannot get random bytes: {}", errno_text());
  }
  return token;
}

}  // namespace

RingExchange::RingExchange(const std::string& address)
    : abstract_name_(unix_socket_path(address).empty() ? Digest().add(random_token()).hex() : ""),
      socket_name_(ring_socket_name(address, abstract_name_)),
      listener_(listen_on_unix(socket_name_)) {
  if (!listener_) {
    fail(ErrorCode::kUnavailable, "{}: cannot listen: {}; choose another --listen", address, errno_text());
  }
  thread_ = std::jthread([this] { serve(); });
}

RingExchange::~RingExchange() {
  shutdown(listener_.get(), SHUT_RDWR);
  if (abstract_name_.empty()) unlink(socket_name_.c_str());
}

std::string RingExchange::offer(std::weak_ptr<const Descriptor> ring) {
  std::string token = random_token();
  const std::lock_guard lock(mutex_);
  std::erase_if(offers_, [](const auto& entry) { return entry.second.expired(); });
  offers_[token] = std::move(ring);
  return token;
}

void RingExchange::serve() {
  while (true) {
    const Descriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!client && errno == EINVAL) return;  // shut down
    if (!client) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      continue;
    }
    set_timeouts(client, 1);
    std::string token(kRingTokenBytes, '\0');
    if (TEMP_FAILURE_RETRY(recv(client.get(), token.data(), token.size(), MSG_WAITALL)) != std::ssize(token)) continue;
    std::unique_lock lock(mutex_);
    const auto offered = offers_.extract(token);
    lock.unlock();
    if (const auto ring = offered ? offered.mapped().lock() : nullptr) send_descriptor(client, ring->get());
  }
}

}  // namespace patchfeed
