#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/text.h"
#include "open_stream.h"
#include "progress_bar.h"

namespace patchfeed::cli {

void bench(const BenchFlags& flags) {
  using Clock = std::chrono::steady_clock;
  const auto seconds_since = [](Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  const Clock::time_point launched = Clock::now();
  Loader loader = open_stream(flags.stream, flags.device);

  // The clock starts at the first batch, which is not counted.
  auto batch = loader.begin();
  const double first_batch_seconds = seconds_since(launched);
  const Clock::time_point started = Clock::now();
  const std::vector<std::string> names = batch->names();
  int64_t samples = 0;
  int64_t bytes = 0;
  double seconds = 0;
  for (ProgressBar bar; seconds < flags.seconds; seconds = seconds_since(started)) {
    if (++batch == Loader::end()) batch = loader.begin();
    samples += std::ranges::count(detail::built_ins_on_host(*batch)["valid"].values<bool>(), true);
    for (const std::string& name : names) bytes += (*batch)[name].bytes();
    bar.show("seconds", static_cast<int64_t>(seconds), static_cast<int64_t>(flags.seconds));
  }

  const double samples_per_second = static_cast<double>(samples) / seconds;
  const double bytes_per_second = static_cast<double>(bytes) / seconds;
  const DaemonMemory memory = loader.daemon_memory();
  if (flags.json) {
    fmt::print(R"({{"samples_per_second": {:.3f}, "bytes_per_second": {:.0f}, "daemon_peak_rss": {}, )"
               R"("first_batch_seconds": {:.4f}, "transport": "{}"}})"
               "\n",
               samples_per_second, bytes_per_second, memory.peak_rss, first_batch_seconds, loader.transport());
    return;
  }
  fmt::print("{:.0f} samples/s, {}/s over {}\nfirst batch after {:.3f} s\ndaemon's peak RSS {} of {}\n",
             samples_per_second, bytes_text(static_cast<int64_t>(bytes_per_second)), loader.transport(),
             first_batch_seconds, bytes_text(memory.peak_rss), bytes_text(memory.budget));
}

}  // namespace patchfeed::cli
