#include "store/remote/connection_pool.h"

#include <fcntl.h>
#include <openssl/ssl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "store/remote/authorities.h"

namespace patchfeed::remote {
namespace {

constexpr long kBufferBytes = 32 * kKiB;
// With its handles, its buffer and what the allocator wastes around them.
constexpr int64_t kBytesForAConnection = 64 * kKiB;
constexpr int64_t kBytesForTls = 96 * kKiB;
// Its socket, and the pair by which libcurl wakes a multi handle.
constexpr int64_t kDescriptorsForAConnection = 3;
// So many are made even if the budget has no room, out of the allowance for growth.
constexpr int64_t kFewest = 4;
constexpr int64_t kIdleMilliseconds = 15'000;

int64_t bytes_for(const std::string& origin) {
  return kBytesForAConnection + (origin.starts_with("https") ? kBytesForTls : 0);
}

// Left to itself, libcurl would parse the authorities' certificates for each multi handle, at a megabyte each.
X509_STORE* load_authorities() {
  X509_STORE* store = X509_STORE_new();
  const Authorities authorities = find_authorities();
  if (!authorities.file.empty()) X509_STORE_load_locations(store, authorities.file.c_str(), nullptr);
  if (!authorities.folder.empty()) X509_STORE_load_locations(store, nullptr, authorities.folder.c_str());
  return store;
}

CURLcode share_authorities(CURL* /*handle*/, void* context, void* /*data*/) {
  static X509_STORE* const store = load_authorities();
  SSL_CTX_set1_cert_store(static_cast<SSL_CTX*>(context), store);
  return CURLE_OK;
}

int close_on_exec(void* /*data*/, curl_socket_t socket, curlsocktype /*purpose*/) {
  fcntl(socket, F_SETFD, FD_CLOEXEC);
  return CURL_SOCKOPT_OK;
}

CURLM* make_multi() {
  [[maybe_unused]] static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURLM* multi = curl_multi_init();
  if (multi == nullptr) fail(ErrorCode::kResources, "cannot start libcurl; raise the limit with ulimit -n");
  curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, 1L);
  return multi;
}

}  // namespace

Connection::Connection(std::string origin, Budget::Share share)
    : origin_(std::move(origin)), share_(std::move(share)), multi_(make_multi()) {}

Connection::~Connection() {
  for (CURL* handle : handles_) curl_easy_cleanup(handle);
  curl_multi_cleanup(multi_);
}

CURL* Connection::fresh_handle(size_t number) {
  static const std::string agent = std::string("patchfeed/") + release_version();
  CURL*& handle = handles_.at(number);
  if (handle == nullptr) handle = curl_easy_init();
  curl_easy_reset(handle);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_USERAGENT, agent.c_str());
  curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, kBufferBytes);
  curl_easy_setopt(handle, CURLOPT_PATH_AS_IS, 1L);
  curl_easy_setopt(handle, CURLOPT_HTTP_CONTENT_DECODING, 0L);
  curl_easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(handle, CURLOPT_SOCKOPTFUNCTION, close_on_exec);
  if (curl_easy_setopt(handle, CURLOPT_SSL_CTX_FUNCTION, share_authorities) == CURLE_OK) {
    for (const CURLoption path : {CURLOPT_CAINFO, CURLOPT_CAPATH, CURLOPT_PROXY_CAINFO, CURLOPT_PROXY_CAPATH}) {
      curl_easy_setopt(handle, path, static_cast<const char*>(nullptr));
    }
  }
  return handle;
}

ConnectionPool::ConnectionPool(Budget& budget) : budget_(budget), process_(getpid()) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  most_ = static_cast<int64_t>(std::clamp<rlim_t>(limit.rlim_cur / 4 / kDescriptorsForAConnection, kFewest, 1024));
}

ConnectionPool::~ConnectionPool() { disown_after_fork(); }

// Using or closing the parent's connections would break them for the parent.
void ConnectionPool::disown_after_fork() {
  if (process_ == getpid()) return;
  process_ = getpid();
  for (std::unique_ptr<Connection>& connection : idle_) std::ignore = connection.release();
  idle_.clear();
  count_ = bytes_ = 0;
}

ConnectionPool::Lease ConnectionPool::lease(const std::string& origin) {
  const auto give_back = [this](Connection* connection) {
    connection->idle_since_ = coarse_milliseconds();
    const std::lock_guard lock(mutex_);
    idle_.emplace_back(connection);
    returned_.notify_one();
  };
  const int64_t bytes = bytes_for(origin);
  std::unique_lock lock(mutex_);
  disown_after_fork();
  while (true) {
    const auto same =
        std::find_if(idle_.rbegin(), idle_.rend(), [&](const auto& one) { return one->origin_ == origin; });
    if (same != idle_.rend()) {
      Lease found(same->release(), give_back);
      idle_.erase(std::next(same).base());
      return found;
    }
    // Most of what streams have left must stay for the bytes that are fetched.
    const int64_t room = std::min(budget_.total() / 8, (budget_.unreserved() + bytes_) / 4);
    if (count_ < kFewest || (count_ < most_ && bytes_ + bytes <= room)) break;
    if (idle_.empty()) {
      returned_.wait(lock);
      continue;
    }
    --count_;
    bytes_ -= bytes_for(idle_.front()->origin_);
    idle_.erase(idle_.begin());
  }
  ++count_;
  bytes_ += bytes;
  lock.unlock();
  try {
    return {new Connection(origin, budget_.try_reserve(bytes).value_or(Budget::Share())), give_back};
  } catch (...) {
    lock.lock();
    --count_;
    bytes_ -= bytes;
    returned_.notify_one();
    throw;
  }
}

void ConnectionPool::close_idle() {
  const int64_t before = coarse_milliseconds() - kIdleMilliseconds;
  const std::lock_guard lock(mutex_);
  disown_after_fork();
  for (; !idle_.empty() && idle_.front()->idle_since_ < before; idle_.erase(idle_.begin())) {
    --count_;
    bytes_ -= bytes_for(idle_.front()->origin_);
  }
}

}  // namespace patchfeed::remote
