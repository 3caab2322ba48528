#include "patchfeed/stitcher.h"

#include <cstdio>

#include "base/text.h"
#include "stitch/grid_stitcher.h"

namespace patchfeed {

Stitcher::Stitcher(const Loader& loader, const std::string& out, const StitchOptions& options)
    : impl_(std::make_unique<GridStitcher>(detail::stitch_plans(loader), out, options)) {
  if (impl_->warning().empty()) return;
  if (options.on_warning) {
    options.on_warning(impl_->warning());
  } else {
    std::fprintf(stderr, "patchfeed: warning: %s\n", printable(impl_->warning()).c_str());
  }
}

Stitcher::Stitcher(Stitcher&& other) noexcept = default;
Stitcher& Stitcher::operator=(Stitcher&& other) noexcept = default;
Stitcher::~Stitcher() = default;

int64_t Stitcher::first_step() const { return impl_->first_step(); }

void Stitcher::add(const Batch& batch, const Prediction& prediction) {
  const Batch rows = detail::built_ins_on_host(batch);
  const auto numbers = [&](const char* name) { return rows[name].values<const int64_t>(); };
  GridStitcher::Rows own{numbers("subject"), numbers("center"), rows["valid"].values<const bool>(), numbers("index")};
  if (impl_->undoes_turns()) own.window_axes = numbers("window_axes");
  impl_->add(own, prediction, [] {});
}

void Stitcher::flush() {
  impl_->flush([] {});
}

std::vector<std::string> Stitcher::finish() {
  return impl_->finish([] {});
}

}  // namespace patchfeed
