#include "patchfeed/stitcher.h"

#include <cstdio>

#include "base/text.h"
#include "cuda/read_back.h"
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

void Stitcher::add(const Batch& batch, const Prediction& prediction, std::optional<void*> stream) {
  const Batch rows = detail::built_ins_on_host(batch);
  const auto numbers = [&](const char* name) { return rows[name].values<const int64_t>(); };
  GridStitcher::Rows own{numbers("subject"), numbers("center"), rows["valid"].values<const bool>(), numbers("index")};
  if (impl_->undoes_turns()) own.window_axes = numbers("window_axes");
  const std::optional<int> device = cuda::device_of(prediction.data);
  if (!device) return impl_->add(own, prediction, [] {});
  int64_t bytes = size_of(prediction.dtype);
  for (const int64_t length : prediction.shape) {
    if (length < 0 || __builtin_mul_overflow(bytes, length, &bytes))
      throw Error(ErrorCode::kUsage, "a prediction's shape has an impossible length; give [rows, channels, *window]");
  }
  const auto on_host = std::make_unique_for_overwrite<std::byte[]>(bytes);
  cuda::read_back(*device, prediction.data, {on_host.get(), static_cast<size_t>(bytes)}, stream);
  impl_->add(own, {on_host.get(), prediction.dtype, prediction.shape}, [] {});
}

void Stitcher::flush() {
  impl_->flush([] {});
}

std::vector<std::string> Stitcher::finish() {
  return impl_->finish([] {});
}

}  // namespace patchfeed
