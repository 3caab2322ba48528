#include "formats/header_memory.h"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace patchfeed {
namespace {

constexpr int64_t kFreeBytes = 128 * kKiB;
// A header is large if it takes more than one part in this many of the budget.
constexpr int64_t kParts = 64;
// Whoever has the turn may be stuck in a store, and must not stop the others for good.
constexpr std::chrono::seconds kLongestWait(20);

std::recursive_timed_mutex turn_mutex;

}  // namespace

HeaderMemory::~HeaderMemory() {
  // Each thread's arena would keep the small pieces that it has freed.
  if (!shares_.empty() && reserved_ > budget_->total() / kParts) malloc_trim(0);
}

void HeaderMemory::grow_to(int64_t bytes) {
  bytes_ = std::max(bytes_, bytes);
  const int64_t missing = bytes_ - kFreeBytes - reserved_;
  if (missing <= 0) return;
  const auto take_turn = [&] {
    if (std::exchange(asked_for_turn_, true)) return;
    turn_ = std::unique_lock(turn_mutex, std::chrono::system_clock::now() + kLongestWait);
  };
  if (bytes_ > budget_->total() / kParts) take_turn();
  // In growing steps, since callers add a little at a time.
  std::optional<Budget::Share> share = budget_->try_reserve(std::max({missing, kFreeBytes, reserved_ / 8}));
  if (!share) {
    take_turn();
    share = budget_->try_reserve(missing);
  }
  if (!share) {
    fail(ErrorCode::kResources,
         "{}: reading its header needs {} or more, but {} of the {} memory budget is free; raise --memory, or write it "
         "again with less metadata",
         name_, bytes_text(bytes_), bytes_text(budget_->unreserved() + reserved_), bytes_text(budget_->total()));
  }
  reserved_ += share->bytes();
  shares_.push_back(std::move(*share));
}

}  // namespace patchfeed
