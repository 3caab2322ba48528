#include "base/budget.h"

#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/text.h"

namespace patchfeed {

Budget::Share::Share(Share&& other) noexcept { *this = std::move(other); }

Budget::Share& Budget::Share::operator=(Share&& other) noexcept {
  std::swap(budget_, other.budget_);
  std::swap(account_, other.account_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Budget::Share::~Share() {
  if (budget_ == nullptr) return;
  const std::lock_guard lock(budget_->mutex_);
  *account_ -= bytes_;
}

std::optional<Budget::Share> Budget::try_reserve(int64_t bytes) {
  std::unique_lock lock(mutex_);
  if (bytes > total_ - reserved_) return std::nullopt;
  reserved_ += bytes;
  // A loan is in use only for the length of one read, but that may hang.
  constexpr int kMostWaits = 10'000;
  for (int waits = 0; reserved_ + borrowed_ > total_;) {
    lock.unlock();
    const bool reclaimed = reclaim_ && reclaim_();
    if (!reclaimed) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    lock.lock();
    if (reclaimed || ++waits < kMostWaits) continue;
    reserved_ -= bytes;
    return std::nullopt;
  }
  return Share(this, &reserved_, bytes);
}

Budget::Share Budget::reserve(int64_t bytes, std::string_view what, std::string_view remedy) {
  if (auto share = try_reserve(bytes)) return std::move(*share);
  const int64_t free = unreserved();
  if (bytes <= free) {
    fail(ErrorCode::kResources, "{} needs {}, which reads that are stuck hold; see the daemon's log for their files",
         what, bytes_text(bytes));
  }
  fail(ErrorCode::kResources, "{} needs {} ({} bytes), but {} ({} bytes) of the {} memory budget is free; {}", what,
       bytes_text(bytes), bytes, bytes_text(free), free, bytes_text(total_), remedy);
}

std::optional<Budget::Share> Budget::try_borrow(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes > total_ - reserved_ - borrowed_) return std::nullopt;
  borrowed_ += bytes;
  return Share(this, &borrowed_, bytes);
}

int64_t Budget::unreserved() const {
  const std::lock_guard lock(mutex_);
  return total_ - reserved_;
}

int64_t Budget::borrowed() const {
  const std::lock_guard lock(mutex_);
  return borrowed_;
}

}  // namespace patchfeed
