#include <list>
#include <numeric>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "client/connection.h"
#include "client/options.h"
#include "commands.h"
#include "json_output.h"
#include "stream_rates.h"
#include "terminal.h"
#include "wire/address.h"

namespace patchfeed::cli {
namespace {

// One for each of the streams of `now`.
std::vector<StreamRates> rates_of(const v1::Status& before, const v1::Status& now) {
  std::vector<StreamRates> rates;
  for (const v1::StreamStatus& stream : now.stream_details()) {
    const auto earlier = std::ranges::find(before.stream_details(), stream.id(), &v1::StreamStatus::id);
    // A restarted daemon numbers its streams anew.
    const bool is_known = earlier != before.stream_details().end() && before.instance() == now.instance();
    rates.push_back(rates_between(is_known ? *earlier : v1::StreamStatus(), stream, now.threads()));
  }
  return rates;
}

// Between two readings.
struct RemoteRates {
  double requests_per_second = 0;
  double bytes_per_second = 0;
  std::optional<double> latency_seconds;  // the mean
};

RemoteRates remote_rates(const v1::Status& earlier, const v1::Status& now) {
  const v1::Status& before = earlier.instance() == now.instance() ? earlier : v1::Status::default_instance();
  const auto answered = [](const v1::RemoteUse& use) {
    return std::accumulate(use.latency_counts().begin(), use.latency_counts().end(), 0.0);
  };
  const v1::RemoteUse& from = before.remote();
  const v1::RemoteUse& to = now.remote();
  const double seconds = std::max(1e-3, now.uptime_seconds() - before.uptime_seconds());
  RemoteRates rates{static_cast<double>(to.requests() - from.requests()) / seconds,
                    static_cast<double>(to.bytes_fetched() - from.bytes_fetched()) / seconds};
  if (const double count = answered(to) - answered(from); count > 0) {
    rates.latency_seconds = (to.latency_seconds() - from.latency_seconds()) / count;
  }
  return rates;
}

Json remote_json(const v1::RemoteUse& use, const RemoteRates& rates) {
  return {{"requests", use.requests()},
          {"retries", use.retries()},
          {"second_tries", use.second_tries()},
          {"bytes_fetched", use.bytes_fetched()},
          {"bytes_from_disk_cache", use.bytes_from_disk_cache()},
          {"requests_per_second", rates.requests_per_second},
          {"bytes_per_second", rates.bytes_per_second},
          {"latency_seconds", json_of(rates.latency_seconds)}};
}

void print_remote(const v1::RemoteUse& use, const RemoteRates& rates) {
  if (use.requests() == 0) return;
  fmt::print("remote:   {:.0f} requests/s, {}/s, latency {}; so far {} fetched, {} retried, {} tried twice\n",
             rates.requests_per_second, bytes_text(static_cast<int64_t>(rates.bytes_per_second)),
             rates.latency_seconds ? fmt::format("{:.0f} ms", 1000 * *rates.latency_seconds) : "-",
             bytes_text(use.bytes_fetched()), use.retries(), use.second_tries());
}

Json frame_json(const std::string& address, const v1::Status& status, const std::vector<StreamRates>& all_rates,
                const RemoteRates& remote) {
  Json streams = Json::array();
  for (const v1::StreamStatus& stream : status.stream_details()) {
    const StreamRates& rates = all_rates[streams.size()];
    streams.push_back({{"id", stream.id()},
                       {"peer", stream.peer()},
                       {"rank", stream.rank()},
                       {"world", stream.world()},
                       {"transport", stream.transport()},
                       {"epoch", stream.epoch()},
                       {"step", stream.step()},
                       {"samples_per_second", rates.samples_per_second},
                       {"bytes_per_second", rates.bytes_per_second},
                       {"in_flight", stream.in_flight()},
                       {"prefetch", stream.prefetch()},
                       {"cache_hits", json_of(rates.cache_hits)},
                       {"time",
                        {{"trainer_waited", rates.trainer_waited},
                         {"daemon_idle", rates.daemon_idle},
                         {"sending", rates.sending},
                         {"disk", rates.disk},
                         {"decoding", rates.decoding},
                         {"transforms", rates.transforms},
                         {"copying", rates.copying}}},
                       {"bottleneck", rates.verdict.name}});
  }
  Json stuck_reads = Json::array();
  for (const v1::StuckRead& read : status.stuck_reads()) {
    stuck_reads.push_back({{"path", read.path()}, {"seconds", read.seconds()}});
  }
  const v1::MemoryUse& memory = status.memory();
  return {{"address", address},
          {"release", status.release()},
          {"uptime_seconds", status.uptime_seconds()},
          {"threads", status.threads()},
          {"memory",
           {{"budget", status.memory_budget()},
            {"rss", status.rss()},
            {"peak_rss", status.peak_rss()},
            {"base", memory.base()},
            {"slots", memory.slots()},
            {"streams", memory.streams()},
            {"cache", memory.cache()},
            {"free", memory.free()}}},
          {"errors", std::map<std::string, int64_t>(status.errors().begin(), status.errors().end())},
          {"stuck_reads", stuck_reads},
          {"remote", remote_json(status.remote(), remote)},
          {"streams", streams}};
}

void print_daemon(const std::string& address, const v1::Status& status) {
  const auto seconds = static_cast<int64_t>(status.uptime_seconds());
  fmt::print("patchfeedd {} at {}: up {}:{:02}:{:02}, {}, {}\n", printable(status.release()), printable(address),
             seconds / 3600, seconds / 60 % 60, seconds % 60, counted(status.threads(), "thread"),
             counted(status.stream_details_size(), "stream"));
  const v1::MemoryUse& memory = status.memory();
  fmt::print("resident: {}, at most {} so far\n", bytes_text(status.rss()), bytes_text(status.peak_rss()));
  fmt::print("budget:   {} = base {} + slots {} + streams {} + cache {} + free {}\n",
             bytes_text(status.memory_budget()), bytes_text(memory.base()), bytes_text(memory.slots()),
             bytes_text(memory.streams()), bytes_text(memory.cache()), bytes_text(memory.free()));
  std::vector<std::string> errors;
  for (const auto& [kind, count] : status.errors()) {
    if (count > 0) errors.push_back(fmt::format("{} {}", kind, count));
  }
  std::ranges::sort(errors);
  if (!errors.empty()) fmt::print("errors:   {}\n", printable(list_text(errors)));
  for (const v1::StuckRead& read : status.stuck_reads()) {
    fmt::print("stuck:    {} has not answered for {:.0f} s\n", printable(read.path()), read.seconds());
  }
}

void print_streams(const v1::Status& status, const std::vector<StreamRates>& all_rates) {
  const auto percent = [](double share) { return fmt::format("{:.0f}%", 100 * share); };
  Table rows{{"stream", "rank", "via", "epoch:step", "samples/s", "bytes/s", "queue", "waits", "hits", "disk", "decode",
              "transform", "copy"}};
  std::string verdicts;
  for (const v1::StreamStatus& stream : status.stream_details()) {
    const StreamRates& rates = all_rates[rows.size() - 1];
    verdicts += fmt::format("stream {} {}\n", stream.id(), rates.verdict.words);
    std::vector<std::string>& row = rows.emplace_back(1, std::to_string(stream.id()));
    if (stream.opening()) continue;
    row.insert(row.end(),
               {fmt::format("{}/{}", stream.rank(), stream.world()), stream.transport(),
                fmt::format("{}:{}", stream.epoch(), stream.step()), fmt::format("{:.1f}", rates.samples_per_second),
                bytes_text(static_cast<int64_t>(rates.bytes_per_second)),
                fmt::format("{}/{}", stream.in_flight(), stream.prefetch()), percent(rates.trainer_waited),
                rates.cache_hits ? percent(*rates.cache_hits) : "-", percent(rates.disk), percent(rates.decoding),
                percent(rates.transforms), percent(rates.copying)});
  }
  fmt::print("\n");
  print_table(rows, std::string(rows.front().size(), '>'));
  fmt::print("\n{}", verdicts);
}

// One of the daemons behind the address.
class Watched {
 public:
  Watched(const Endpoint& endpoint, const Options& options) : endpoint_(endpoint), connection_(endpoint, options) {}

  // False if it does not answer; fault() then says why.
  bool read() {
    constexpr double kPatienceSeconds = 5;
    try {
      before_ = std::exchange(now_, connection_.status(true, kPatienceSeconds));
      return true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kUnavailable) throw;
      fault_ = fmt::format("cannot watch {}: {}", endpoint_.text(), error.what());
      return false;
    }
  }

  [[nodiscard]] const std::string& fault() const { return fault_; }
  [[nodiscard]] const std::string& instance() const { return now_.instance(); }

  void print(bool as_json) const {
    const std::vector<StreamRates> rates = rates_of(before_, now_);
    const RemoteRates remote = remote_rates(before_, now_);
    if (as_json) return print_json(frame_json(endpoint_.target, now_, rates, remote), -1);
    print_daemon(endpoint_.target, now_);
    print_remote(now_.remote(), remote);
    if (!rates.empty()) print_streams(now_, rates);
  }

 private:
  Endpoint endpoint_;
  Connection connection_;
  v1::Status before_;
  v1::Status now_;
  std::string fault_;
};

// Those that answer, each once: a host name may stand for one daemon twice, or for a port that nothing listens on.
std::list<Watched> find_daemons(const Options& options, Reporter& reporter) {
  std::list<Watched> daemons;
  std::set<std::string> instances;
  std::vector<std::string> faults;
  for (const std::string& address : split_addresses(options.address)) {
    for (const Endpoint& endpoint : resolve(address)) {
      Watched& daemon = daemons.emplace_back(endpoint, options);
      const bool answers = daemon.read();
      if (!answers) faults.push_back(daemon.fault());
      if (!answers || !instances.insert(daemon.instance()).second) daemons.pop_back();
    }
  }
  if (daemons.empty()) fail(ErrorCode::kUnavailable, "{}; check the address, and that it runs", faults.front());
  for (const std::string& fault : faults) reporter.warn(fault);
  return daemons;
}

}  // namespace

void top(const TopFlags& flags) {
  const Options options = settled({.address = flags.address});
  if (options.address.empty()) {
    fail(ErrorCode::kUsage,
         "top: no daemon to watch; give --address or set PATCHFEED_ADDRESS. A loader's private daemon has no address, "
         "so start one with patchfeedd --listen");
  }
  TerminalReporter reporter;
  std::list<Watched> daemons = find_daemons(options, reporter);
  do {
    std::this_thread::sleep_for(std::chrono::duration<double>(flags.interval));
    if (!flags.json && !flags.once) fmt::print("{}", is_screen() ? "\x1b[H\x1b[J" : "\n");
    for (Watched& daemon : daemons) {
      if (!flags.json && &daemon != &daemons.front()) fmt::print("\n");
      if (daemon.read()) {
        daemon.print(flags.json);
      } else if (flags.once) {
        throw Error(ErrorCode::kUnavailable, daemon.fault());
      } else {
        reporter.warn(daemon.fault());
      }
    }
  } while (std::fflush(stdout) == 0 && !flags.once);
}

}  // namespace patchfeed::cli
