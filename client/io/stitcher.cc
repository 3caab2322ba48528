#include "patchfeed/stitcher.h"

#include "io/grid_stitcher.h"

namespace patchfeed {

Stitcher::Stitcher(const Loader& loader, const std::string& out, const StitchOptions& options)
    : impl_(std::make_unique<GridStitcher>(detail::stitch_plans(loader), out, options)) {}

Stitcher::Stitcher(Stitcher&& other) noexcept = default;
Stitcher& Stitcher::operator=(Stitcher&& other) noexcept = default;
Stitcher::~Stitcher() = default;

void Stitcher::add(const Batch& batch, const Prediction& prediction) {
  const Batch rows = detail::built_ins_on_host(batch);
  impl_->add({rows["subject"].values<const int64_t>(), rows["center"].values<const int64_t>(),
              rows["valid"].values<const bool>()},
             prediction, [] {});
}

std::vector<std::string> Stitcher::finish() {
  return impl_->finish([] {});
}

}  // namespace patchfeed
