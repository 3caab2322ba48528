#include "storage/stamp.h"

#include <numeric>
#include <utility>

#include "core/digest.h"

namespace patchfeed {
namespace {

thread_local StampRecorder* current = nullptr;

}  // namespace

StampRecorder::StampRecorder() : outer_(std::exchange(current, this)) {}
StampRecorder::~StampRecorder() { current = outer_; }

uint64_t StampRecorder::stamp() const { return std::accumulate(files_.begin(), files_.end(), uint64_t{0}); }

void StampRecorder::note(const struct stat& status) {
  if (current == nullptr) return;
  current->files_.insert(Digest().add(status.st_size).add(status.st_mtim.tv_sec).add(status.st_mtim.tv_nsec).low());
}

}  // namespace patchfeed
