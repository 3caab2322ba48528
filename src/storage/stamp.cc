#include "storage/stamp.h"

#include <utility>

namespace patchfeed {
namespace {

thread_local StampRecorder* current = nullptr;

}  // namespace

StampRecorder::StampRecorder() : outer_(std::exchange(current, this)) {}
StampRecorder::~StampRecorder() { current = outer_; }

bool StampRecorder::active() { return current != nullptr; }

void StampRecorder::note(const struct stat& status) {
  if (current == nullptr) return;
  const Digest file = Digest().add(status.st_size).add(status.st_mtim.tv_sec).add(status.st_mtim.tv_nsec);
  if (current->files_.insert(file.low()).second) current->chain_.add(file);
}

}  // namespace patchfeed
