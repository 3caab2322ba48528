#include "stream_rates.h"

#include <algorithm>
#include <array>

namespace patchfeed::cli {
namespace {

constexpr Verdict kOpening{"opening", "is opening: it reads headers, unpacks and indexes"};
constexpr Verdict kUnknown{"unknown", "finished no batch in this time; try a longer --interval"};
constexpr Verdict kTrainer{"trainer", "is held up by the trainer: batches are ready before it asks"};
constexpr Verdict kDisk{"disk", "is held up by the disk: use a faster one, or the sampler's locality"};
constexpr Verdict kDecoding{"decoding",
                            "is held up by decoding: raise --cache-size or --memory, or see patchfeed inspect --patch"};
constexpr Verdict kTransforms{"transforms",
                              "is held up by transforms: give the daemon more cores, or resample and augment less"};
constexpr Verdict kCopying{"copying",
                           "is held up by copying: give the daemon more cores, or the --memory to map the data"};
constexpr Verdict kNetwork{"network",
                           "is held up by the connection: use narrower dtypes, or a daemon on the trainer's host"};

// A client that does not report its waits is slow only if the daemon idles well beyond a round trip's share.
constexpr double kClearlyIdle = 0.25;

Verdict verdict_of(const StreamRates& rates, const v1::StreamStatus& now, bool has_answered) {
  if (now.opening()) return kOpening;
  const bool reports_waits = now.counters().trainer_wait_seconds() > 0;
  if (rates.daemon_idle > (reports_waits && has_answered ? rates.trainer_waited : kClearlyIdle)) return kTrainer;
  if (!has_answered) return kUnknown;
  const std::array<std::pair<double, Verdict>, 5> causes{{{rates.copying, kCopying},
                                                          {rates.transforms, kTransforms},
                                                          {rates.decoding, kDecoding},
                                                          {rates.disk, kDisk},
                                                          {now.transport() == "grpc" ? rates.sending : 0, kNetwork}}};
  return std::ranges::max_element(causes, {}, [](const auto& cause) { return cause.first; })->second;
}

}  // namespace

StreamRates rates_between(const v1::StreamStatus& before, const v1::StreamStatus& now, int threads) {
  const double seconds = std::max(now.age_seconds() - before.age_seconds(), 1e-9);
  const auto rate = [&](auto counter) {
    return static_cast<double>((now.counters().*counter)() - (before.counters().*counter)()) / seconds;
  };
  // Work is counted when its batch ends, so some of it may have been done earlier.
  const auto share = [&](auto counter, int sharers) { return std::min(1.0, rate(counter) / std::max(sharers, 1)); };
  using v1::Counters;
  StreamRates rates{.samples_per_second = rate(&Counters::samples),
                    .bytes_per_second = rate(&Counters::bytes),
                    .trainer_waited = share(&Counters::trainer_wait_seconds, 1),
                    .daemon_idle = share(&Counters::idle_seconds, 1),
                    .sending = share(&Counters::send_seconds, 1),
                    .disk = share(&Counters::disk_seconds, threads),
                    .decoding = share(&Counters::decode_seconds, threads),
                    .transforms = share(&Counters::transform_seconds, threads),
                    .copying = share(&Counters::copy_seconds, threads)};
  const double hits = rate(&Counters::chunks_from_memory) + rate(&Counters::chunks_from_disk_cache);
  if (const double needed = hits + rate(&Counters::chunks_decoded); needed > 0) rates.cache_hits = hits / needed;
  rates.verdict = verdict_of(rates, now, rate(&Counters::batches) > 0);
  return rates;
}

}  // namespace patchfeed::cli
