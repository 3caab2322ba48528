#include "cache/stamp.h"

#include <utility>

namespace patchfeed {
namespace {

thread_local StampRecorder* current = nullptr;

}  // namespace

StampRecorder::StampRecorder() : outer_(std::exchange(current, this)) {}
StampRecorder::~StampRecorder() { current = outer_; }

bool StampRecorder::active() { return current != nullptr; }

void StampRecorder::note(const FileStatus& status) {
  if (current == nullptr) return;
  constexpr int64_t kSecond = 1'000'000'000;
  const Digest file = Digest().add(status.size).add(status.modified / kSecond).add(status.modified % kSecond);
  if (current->files_.insert(file.low()).second) current->chain_.add(file);
}

}  // namespace patchfeed
