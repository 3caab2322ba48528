#pragma once

#include <curl/curl.h>
#include <sys/types.h>

#include <array>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/budget.h"

namespace patchfeed::remote {

// A multi handle and the connection that it keeps alive. Whoever holds it drives it, so TLS runs on as many cores as
// there are callers, and no thread stays behind to trouble a fork.
class Connection {
 public:
  Connection(std::string origin, Budget::Share share);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  [[nodiscard]] CURLM* multi() const { return multi_; }
  // With the options that all requests have. Number 1 is for a second try beside the first.
  CURL* fresh_handle(size_t number);

 private:
  friend class ConnectionPool;

  std::string origin_;
  Budget::Share share_;
  int64_t idle_since_ = 0;
  CURLM* multi_;
  std::array<CURL*, 2> handles_{};
};

// Connections take at most an eighth of the budget, and a quarter of the process's descriptors. Thread-safe.
class ConnectionPool {
 public:
  explicit ConnectionPool(Budget& budget);
  ~ConnectionPool();

  using Lease = std::unique_ptr<Connection, std::function<void(Connection*)>>;
  // Waits while all are in use and no more may be made.
  Lease lease(const std::string& origin);
  void close_idle();

 private:
  void disown_after_fork();

  Budget& budget_;
  int64_t most_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<std::unique_ptr<Connection>> idle_;  // the latest last
  int64_t count_ = 0;                              // idle or not
  int64_t bytes_ = 0;
  pid_t process_;
};

}  // namespace patchfeed::remote
