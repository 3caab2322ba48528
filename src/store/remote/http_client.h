#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "store/object_store.h"
#include "store/remote/connection_pool.h"
#include "store/remote/transfer.h"

namespace patchfeed::remote {

// Sends requests over pooled connections, and repeats those that fail for a reason that may pass. It follows no
// redirect. Thread-safe.
class HttpClient {
 public:
  HttpClient(Budget& budget, double timeout) : pool_(budget), timeout_(timeout) {}

  // `make` is called for each attempt, so that signatures are fresh. Returns any response that is not worth another
  // attempt. Throws kData or kAccess, with `name`, which must hold no secret.
  Response send(const std::string& name, FunctionRef<Request()> make, Receiver receiver);
  // The same, with the body in the response. Throws kData if that is over `limit` bytes.
  Response fetch(const std::string& name, FunctionRef<Request()> make, int64_t limit);

  [[nodiscard]] RemoteCounters counters() const;
  void close_idle() { pool_.close_idle(); }
  void cancel() { cancelled_ = true; }

 private:
  class Race;

  void count(const Transfer& transfer, const std::string& origin, bool is_second_try);
  // `scope` is the name, or the origin where no other name there would fare better.
  [[noreturn]] void give_up(const std::string& name, const std::string& scope, const std::string& fault);
  void refuse_if_given_up(const std::string& name, const std::string& origin);
  [[nodiscard]] bool has_answered(const std::string& origin) const;
  [[nodiscard]] double straggler_seconds() const;

  ConnectionPool pool_;
  const double timeout_;
  std::atomic<bool> cancelled_ = false;
  mutable std::mutex mutex_;
  RemoteCounters counters_;
  double usual_latency_ = 0;
  std::set<std::string> answered_;
  struct Defeat {
    double when = 0;
    std::string fault;
  };
  std::map<std::string, Defeat> defeats_;  // of the last moments, by scope
};

}  // namespace patchfeed::remote
