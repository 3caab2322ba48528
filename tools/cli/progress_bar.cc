#include "progress_bar.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/system.h"

namespace patchfeed::cli {
namespace {
constexpr int64_t kRedrawMilliseconds = 100;
constexpr size_t kWidth = 30;
}  // namespace

ProgressBar::ProgressBar()
    : on_terminal_(isatty(STDERR_FILENO) != 0), next_draw_(coarse_milliseconds() + kRedrawMilliseconds) {}

void ProgressBar::show(std::string_view task, int64_t done, int64_t total) {
  if (!on_terminal_ || coarse_milliseconds() < next_draw_) return;
  next_draw_ = coarse_milliseconds() + kRedrawMilliseconds;
  const double share = std::clamp(static_cast<double>(done) / static_cast<double>(std::max<int64_t>(total, 1)), 0., 1.);
  fmt::print(stderr, "\r\x1b[K{} [{:<{}}] {}/{}", task, std::string(static_cast<size_t>(share * kWidth), '#'), kWidth,
             done, total);
  drawn_ = true;
}

void ProgressBar::clear() {
  if (std::exchange(drawn_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace patchfeed::cli
