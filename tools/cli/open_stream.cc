#include "open_stream.h"

#include "base/error.h"
#include "base/text.h"
#include "progress_bar.h"

namespace patchfeed::cli {

Loader open_stream(const StreamFlags& flags, const std::string& device) {
  return open_stream(Spec::from_file(flags.spec), flags, device);
}

Loader open_stream(const Spec& spec, const StreamFlags& flags, const std::string& device) {
  const auto bar = std::make_shared<ProgressBar>();
  Loader loader(
      spec, {.address = flags.address,
             .transport = flags.transport,
             .device = device,
             .rank = flags.rank,
             .world = flags.world,
             .prefetch = flags.prefetch,
             .memory = flags.cache.memory,
             .cache_dir = flags.cache.cache_dir,
             .cache_size = flags.cache.cache_size,
             .on_progress = [bar](std::string_view task, int64_t done, int64_t total) { bar->show(task, done, total); },
             .on_warning =
                 [bar](std::string_view message) {
                   bar->clear();
                   fmt::print(stderr, "patchfeed: warning: {}\n", printable(message));
                 },
             .part = flags.part});
  bar->clear();
  if (loader.size() == 0) fail(ErrorCode::kUsage, "rank {}: its shard has no samples; choose another rank", flags.rank);
  return loader;
}

}  // namespace patchfeed::cli
