#include "cache/read_plan.h"

#include <utility>

namespace patchfeed {
namespace {

thread_local NonBlocking* current = nullptr;

}  // namespace

bool ReadPlan::attempt(FunctionRef<void()> step) {
  try {
    step();
    return true;
  } catch (const NotFetched& missing) {
    if (missing.range.file) ranges.push_back(missing.range);
    if (missing.lookup.run) lookups.push_back(missing.lookup);
    complete = false;
    return false;
  }
}

NonBlocking::NonBlocking(ReadPlan* plan) : plan_(plan), outer_(std::exchange(current, this)) {}

NonBlocking::~NonBlocking() { current = outer_; }

bool NonBlocking::active() { return current != nullptr; }

void NonBlocking::note_use(const BlockKey& key) {
  if (current == nullptr || current->plan_ == nullptr) return;
  std::vector<BlockKey>& blocks = current->plan_->blocks;
  if (blocks.empty() || blocks.back() != key) blocks.push_back(key);
}

}  // namespace patchfeed
