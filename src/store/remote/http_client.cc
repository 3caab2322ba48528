#include "store/remote/http_client.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <random>
#include <thread>

#include "base/error.h"
#include "base/tally.h"
#include "base/text.h"

namespace patchfeed::remote {
namespace {

// A host that has never been reached is more likely mistyped than down.
constexpr double kUnknownHostSeconds = 3;
// How often a waiting call looks whether it was cancelled.
constexpr double kTickSeconds = 0.2;
constexpr double kDefeatSeconds = 2;
constexpr double kFirstPauseSeconds = 0.02;
constexpr double kLongestPauseSeconds = 2;

// It restarts only when a call gets further than it ever did, so neither a trickle nor a body that is always cut short
// can put it off for ever.
class Deadline {
 public:
  explicit Deadline(double seconds) : seconds_(seconds) {}

  void note_progress(int64_t bytes) {
    if (bytes < furthest_ + 4 * kKiB) return;
    furthest_ = bytes;
    since_ = steady_seconds();
  }
  [[nodiscard]] double spent() const { return steady_seconds() - since_; }
  [[nodiscard]] double left() const { return seconds_ - spent(); }
  // For time that was spent waiting for a connection, and so is not the server's.
  void postpone(double seconds) { since_ += seconds; }

 private:
  double seconds_;
  double since_ = steady_seconds();
  int64_t furthest_ = 0;
};

struct Outcome {
  CURLcode code = CURLE_OPERATION_TIMEDOUT;
  Response response;

  [[nodiscard]] bool is_final() const {
    if (code != CURLE_OK) return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_URL_MALFORMAT;
    constexpr std::array kPassing{408, 429, 500, 502, 503, 504};
    if (response.status == 400) return response.fault_code() != "RequestTimeout";
    return std::ranges::count(kPassing, response.status) == 0;
  }

  [[nodiscard]] std::string text() const {
    if (code == CURLE_OK) return "the server answered " + response.status_text();
    if (code == CURLE_PARTIAL_FILE) return "the body was cut short";
    return code == CURLE_OPERATION_TIMEDOUT ? "no answer came" : curl_easy_strerror(code);
  }
};

// Jitter keeps the requests that failed together from coming back together.
double pause_after(int attempt, const Response& response) {
  thread_local std::minstd_rand random(std::random_device{}());
  const double longest = std::min(kLongestPauseSeconds, kFirstPauseSeconds * (1 << std::min(attempt, 16)));
  const double asked = std::strtod(response.header("retry-after").c_str(), nullptr);
  return std::uniform_real_distribution(longest / 2, longest)(random) + (asked > 0 ? std::min(asked, 10.0) : 0);
}

}  // namespace

// One attempt: a request, and beside it a second try whenever nothing has moved for too long. The first to end well
// wins. Only reads are doubled, since a late write could undo a newer one.
class HttpClient::Race {
 public:
  Race(HttpClient& client, const Request& request, Receiver receiver)
      : client_(client),
        request_(request),
        receiver_(receiver),
        origin_(origin_of(request.url)),
        connection_(client.pool_.lease(origin_)) {}
  Race(const Race&) = delete;
  Race& operator=(const Race&) = delete;
  ~Race() {
    for (size_t number = 0; number < transfers_.size(); ++number) end(number);
  }

  Outcome run(Deadline& deadline) {
    const bool is_read = request_.method == "GET";
    double patience = is_read ? client_.straggler_seconds() : client_.timeout_ / 3;
    transfers_[0].emplace(*connection_, 0, request_, receiver_);
    double last_moved = steady_seconds();
    for (int64_t moved = 0; deadline.left() > 0 && !client_.cancelled_;) {
      if (std::optional<Outcome> outcome = advance()) return std::move(*outcome);
      if (const int64_t now_moved = progress(); std::exchange(moved, now_moved) < now_moved) {
        last_moved = steady_seconds();
        deadline.note_progress(moved);
      }
      if (steady_seconds() - last_moved >= patience) {
        if (!is_read) break;
        end(1);
        transfers_[1].emplace(*connection_, 1, request_, receiver_);
        last_moved = steady_seconds();
        patience = std::min(2 * patience, std::max(patience, client_.timeout_ / 8));
      }
      const double wait =
          std::clamp(std::min(last_moved + patience - steady_seconds(), deadline.left()), 0.0, kTickSeconds);
      curl_multi_poll(connection_->multi(), nullptr, 0, static_cast<int>(1000 * wait) + 1, nullptr);
    }
    return {};
  }

 private:
  [[nodiscard]] int64_t progress() const {
    return std::max(transfers_[0] ? transfers_[0]->progress() : 0, transfers_[1] ? transfers_[1]->progress() : 0);
  }

  // A failure ends the attempt even if the other transfer lives, since that one is stalled.
  std::optional<Outcome> advance() {
    int count = 0;
    curl_multi_perform(connection_->multi(), &count);
    const CURLMsg* ended = curl_multi_info_read(connection_->multi(), &count);
    for (std::optional<Transfer>& transfer : transfers_) {
      if (ended == nullptr || !transfer || transfer->handle() != ended->easy_handle) continue;
      return Outcome{ended->data.result, std::move(transfer->response())};
    }
    return std::nullopt;
  }

  void end(size_t number) {
    std::optional<Transfer>& transfer = transfers_.at(number);
    if (transfer) client_.count(*transfer, origin_, number > 0);
    transfer.reset();
  }

  HttpClient& client_;
  const Request& request_;
  Receiver receiver_;
  const std::string origin_;
  const ConnectionPool::Lease connection_;
  std::array<std::optional<Transfer>, 2> transfers_;
};

Response HttpClient::send(const std::string& name, FunctionRef<Request()> make, Receiver receiver) {
  Deadline deadline(timeout_);
  std::string last_fault;
  for (int attempt = 0;; ++attempt) {
    if (cancelled_) fail(ErrorCode::kUnavailable, "{}: not fetched, since the daemon is stopping", name);
    const double began = steady_seconds();
    const Request request = make();
    const std::string origin = origin_of(request.url);
    refuse_if_given_up(name, origin);
    Outcome outcome;
    {
      Race race(*this, request, receiver);
      deadline.postpone(steady_seconds() - began);
      outcome = race.run(deadline);
    }
    if (outcome.code == CURLE_PEER_FAILED_VERIFICATION) {
      fail(ErrorCode::kAccess,
           "{}: the TLS certificate of {} is not trusted, or is another host's; name its authority's file in "
           "SSL_CERT_FILE",
           name, origin);
    }
    if (outcome.is_final() && outcome.code == CURLE_OK) return std::move(outcome.response);
    // An attempt that the deadline cut off says less than the one before.
    if (last_fault.empty() || outcome.code != CURLE_OPERATION_TIMEDOUT) last_fault = outcome.text();
    const bool is_unknown = outcome.code != CURLE_OPERATION_TIMEDOUT && outcome.code != CURLE_GOT_NOTHING &&
                            deadline.spent() > kUnknownHostSeconds && !has_answered(origin);
    if (outcome.is_final() || is_unknown) {
      const bool may_lack_tls = outcome.code == CURLE_SSL_CONNECT_ERROR;
      give_up(name, is_unknown ? origin : name,
              fmt::format("cannot reach {}: {}; check the URL, the endpoint and the network{}", origin, last_fault,
                          may_lack_tls ? ", and write http:// if the server has no TLS" : ""));
    }
    const double pause = pause_after(attempt, outcome.response);
    if (pause >= deadline.left()) {
      give_up(name, name,
              fmt::format("gave up after {:.0f} s without progress: {}; check the server, or raise "
                          "PATCHFEED_REMOTE_TIMEOUT",
                          deadline.spent(), last_fault));
    }
    for (const double end = steady_seconds() + pause; steady_seconds() < end && !cancelled_;) {
      std::this_thread::sleep_for(std::chrono::duration<double>(std::min(kTickSeconds, end - steady_seconds())));
    }
    const std::lock_guard lock(mutex_);
    ++counters_.retries;
  }
}

Response HttpClient::fetch(const std::string& name, FunctionRef<Request()> make, int64_t limit) {
  return send(name, make, [&](Response& response, int64_t at, std::span<const std::byte> bytes) {
    if (at + std::ssize(bytes) > limit) {
      fail(ErrorCode::kData, "{}: the answer exceeds the limit of {}; check the URL", name, bytes_text(limit));
    }
    response.body.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  });
}

void HttpClient::give_up(const std::string& name, const std::string& scope, const std::string& fault) {
  const std::lock_guard lock(mutex_);
  defeats_[scope] = {steady_seconds(), fault};
  fail(ErrorCode::kData, "{}: {}", name, fault);
}

// Those who waited for a call that gave up would otherwise each wait as long again, one after another.
void HttpClient::refuse_if_given_up(const std::string& name, const std::string& origin) {
  const double since = steady_seconds() - kDefeatSeconds;
  const std::lock_guard lock(mutex_);
  std::erase_if(defeats_, [&](const auto& entry) { return entry.second.when < since; });
  for (const std::string* scope : {&name, &origin}) {
    const auto found = defeats_.find(*scope);
    if (found != defeats_.end()) fail(ErrorCode::kData, "{}: {}", name, found->second.fault);
  }
}

void HttpClient::count(const Transfer& transfer, const std::string& origin, bool is_second_try) {
  constexpr size_t kMostOrigins = 1024;
  const std::lock_guard lock(mutex_);
  ++counters_.requests;
  counters_.second_tries += is_second_try ? 1 : 0;
  counters_.bytes += transfer.received();
  const double latency = transfer.latency();
  if (latency == 0) return;
  if (answered_.size() < kMostOrigins) answered_.insert(origin);
  usual_latency_ += (latency - usual_latency_) / 16;
  counters_.latency_seconds += latency;
  const auto& bounds = RemoteCounters::kLatencyBounds;
  ++counters_.latencies.at(std::ranges::lower_bound(bounds, latency) - bounds.begin());
}

bool HttpClient::has_answered(const std::string& origin) const {
  const std::lock_guard lock(mutex_);
  return answered_.contains(origin);
}

double HttpClient::straggler_seconds() const {
  const std::lock_guard lock(mutex_);
  return std::max(1.0, 6 * usual_latency_);
}

RemoteCounters HttpClient::counters() const {
  const std::lock_guard lock(mutex_);
  return counters_;
}

}  // namespace patchfeed::remote
