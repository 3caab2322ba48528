#include "server/metrics.h"

#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <limits>

#include "base/error.h"
#include "wire/address.h"

namespace patchfeed {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;
using Values = std::vector<std::pair<std::string, double>>;

// A name that ends in _total makes a counter. `values` are by the value of `label`.
MetricFamily family(const std::string& name, const std::string& help, const std::string& label, const Values& values) {
  MetricFamily made{"patchfeed_" + name, help, name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge, {}};
  for (const auto& [label_value, value] : values) {
    prometheus::ClientMetric& metric = made.metric.emplace_back();
    if (!label.empty()) metric.label = {{label, label_value}};
    metric.counter.value = metric.gauge.value = value;
  }
  return made;
}

MetricFamily single(const std::string& name, const std::string& help, double value) {
  return family(name, help, "", {{"", value}});
}

MetricFamily latencies_of(const v1::RemoteUse& remote) {
  MetricFamily made{"patchfeed_remote_latency_seconds", "Time to a request's first byte.", MetricType::Histogram, {}};
  auto& histogram = made.metric.emplace_back().histogram;
  histogram.sample_sum = remote.latency_seconds();
  for (int i = 0; i < remote.latency_counts_size(); ++i) {
    histogram.sample_count += remote.latency_counts(i);
    const bool is_last = i == remote.latency_bounds_size();
    histogram.bucket.push_back(
        {histogram.sample_count, is_last ? std::numeric_limits<double>::infinity() : remote.latency_bounds(i)});
  }
  return made;
}

std::vector<MetricFamily> families_of(const v1::Status& status) {
  const v1::Counters& totals = status.totals();
  const v1::MemoryUse& memory = status.memory();
  const v1::RemoteUse& remote = status.remote();
  Values errors(status.errors().begin(), status.errors().end());
  std::ranges::sort(errors);
  Values stuck;
  for (const v1::StuckRead& read : status.stuck_reads()) stuck.emplace_back(read.path(), read.seconds());
  int in_flight = 0;
  for (const v1::StreamStatus& stream : status.stream_details()) in_flight += stream.in_flight();
  return {
      family("build_info", "The daemon's release.", "release", {{status.release(), 1}}),
      single("streams", "Streams that are open or opening.", status.streams()),
      single("workers", "Threads that fill batches.", status.threads()),
      single("batches_in_flight", "Batches asked for and not yet answered.", in_flight),
      single("batches_total", "Batches served.", totals.batches()),
      single("samples_total", "Samples served.", totals.samples()),
      single("served_bytes_total", "Bytes of the batches served.", totals.bytes()),
      family("worker_seconds_total", "The workers' time, by what took it.", "activity",
             {{"disk", totals.disk_seconds()},
              {"decode", totals.decode_seconds()},
              {"transform", totals.transform_seconds()},
              {"copy", totals.copy_seconds()}}),
      family("wait_seconds_total", "Time that one side waited for the other, summed over streams.", "side",
             {{"daemon", totals.idle_seconds()}, {"trainer", totals.trainer_wait_seconds()}}),
      single("send_seconds_total", "Time spent handing batches to connections.", totals.send_seconds()),
      family("memory_bytes", "The parts of the memory budget, which add up to it.", "kind",
             {{"base", memory.base()},
              {"slots", memory.slots()},
              {"streams", memory.streams()},
              {"cache", memory.cache()},
              {"free", memory.free()}}),
      single("resident_bytes", "The resident set.", status.rss()),
      single("peak_resident_bytes", "The most that the resident set has been.", status.peak_rss()),
      family("chunks_total", "Reads of compressed chunks, by what served them.", "source",
             {{"memory", totals.chunks_from_memory()},
              {"disk_cache", totals.chunks_from_disk_cache()},
              {"decoded", totals.chunks_decoded()}}),
      single("remote_requests_total", "Requests to buckets and web servers.", remote.requests()),
      family("remote_retries_total", "Those of them that repeated another, by why.", "cause",
             {{"failure", remote.retries()}, {"straggler", remote.second_tries()}}),
      family("remote_bytes_total", "Bytes of remote objects, by where they came from.", "source",
             {{"network", remote.bytes_fetched()}, {"disk_cache", remote.bytes_from_disk_cache()}}),
      latencies_of(remote),
      family("stuck_read_seconds", "How long a file's store has not answered, once that is over 5 s.", "path", stuck),
      family("errors_total", "Refused or broken streams, and failed batches.", "kind", errors),
  };
}

class Collector final : public prometheus::Collectable {
 public:
  explicit Collector(const Resources& resources) : resources_(resources) {}
  [[nodiscard]] std::vector<MetricFamily> Collect() const override { return families_of(status_of(resources_, true)); }

 private:
  const Resources& resources_;
};

}  // namespace

struct Metrics::State {
  std::shared_ptr<Collector> collector;
  std::optional<prometheus::Exposer> exposer;
};

Metrics::Metrics(const Resources& resources, const std::string& address) : state_(std::make_unique<State>()) {
  const std::optional<HostPort> parts = host_and_port(address);
  if (!parts) fail(ErrorCode::kUsage, "--metrics {}: write HOST:PORT", address);
  try {
    // The timeout keeps a silent connection from holding a thread, or the exit, for long.
    state_->exposer.emplace(
        std::vector<std::string>{"listening_ports", address, "num_threads", "2", "request_timeout_ms", "2000"});
  } catch (const std::runtime_error&) {
    fail(ErrorCode::kUnavailable, "--metrics {}: cannot listen there; choose a free port of this host", address);
  }
  state_->collector = std::make_shared<Collector>(resources);
  state_->exposer->RegisterCollectable(state_->collector);
  address_ = fmt::format("{}:{}", parts->host, state_->exposer->GetListeningPorts().at(0));
}

Metrics::~Metrics() = default;

}  // namespace patchfeed
