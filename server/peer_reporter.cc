#include "server/peer_reporter.h"

#include "base/error.h"

namespace patchfeed {
namespace {

constexpr std::chrono::milliseconds kProgressEvery(100);

}  // namespace

void fail_gone() { fail(ErrorCode::kUnavailable, "the client left"); }

PeerReporter::~PeerReporter() {
  const std::lock_guard lock(mutex_);
  finishing_ = true;
  changed_.notify_one();
}

void PeerReporter::progress(std::string_view task, int64_t done, int64_t total) {
  activity_.require_running();
  const std::lock_guard lock(mutex_);
  if (gone_) fail_gone();
  if (!latest_) latest_.emplace();
  latest_->set_task(task.data(), task.size());
  latest_->set_done(done);
  latest_->set_total(total);
}

void PeerReporter::warn(const std::string& message) {
  const std::lock_guard lock(mutex_);
  warnings_.push_back(printable(message));
}

void PeerReporter::run() {
  std::unique_lock lock(mutex_);
  for (bool last = false; !last && !gone_;) {
    last = changed_.wait_for(lock, kProgressEvery, [&] { return finishing_; });
    std::vector<v1::StreamResponse> responses;
    for (const std::string& warning : std::exchange(warnings_, {})) responses.emplace_back().set_warning(warning);
    if (latest_ && !last) *responses.emplace_back().mutable_progress() = *std::exchange(latest_, std::nullopt);
    lock.unlock();
    const bool gone =
        peer_.gone() || !std::ranges::all_of(responses, [&](const auto& response) { return peer_.write(response); });
    lock.lock();
    gone_ = gone;
  }
}

}  // namespace patchfeed
