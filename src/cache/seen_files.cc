#include "cache/seen_files.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/pending_file.h"
#include "base/text.h"
#include "cache/cache_folder.h"

namespace patchfeed {
namespace {

// Beyond this many files, a newcomer may take another's slot.
constexpr int64_t kMaxSlots = int64_t{1} << 30;
// File systems limit even a sparse file's apparent size.
constexpr int64_t kMaxBackingBytes = 1024 * kGiB;

struct Slot {
  int64_t number_from_one = 0;
  SeenFiles::Entry entry;
};
constexpr int64_t kSlotBytes = sizeof(Slot);

}  // namespace

struct SeenFiles::Backing {
  Descriptor descriptor = open_unnamed_file(temporary_folder());
  int64_t end = 0;
};

SeenFiles::SeenFiles(int64_t count) : slots_(std::clamp<int64_t>(count, 1, kMaxSlots)) {}

SeenFiles::~SeenFiles() {
  if (!backing_) return;
  fallocate(backing_->descriptor.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, base_, slots_ * kSlotBytes);
}

int64_t SeenFiles::offset_of(int64_t number) const { return base_ + number % slots_ * kSlotBytes; }

std::optional<SeenFiles::Entry> SeenFiles::find(int64_t number) const {
  const std::lock_guard lock(mutex_);
  return find_locked(number);
}

std::optional<SeenFiles::Entry> SeenFiles::find_locked(int64_t number) const {
  Slot slot;
  if (backing_) read_fully(backing_->descriptor.get(), offset_of(number), std::as_writable_bytes(std::span(&slot, 1)));
  return slot.number_from_one == number + 1 ? std::optional(slot.entry) : std::nullopt;
}

bool SeenFiles::note(int64_t number, const Entry& entry) {
  const std::lock_guard lock(mutex_);
  if (const std::optional<Entry> seen = find_locked(number)) {
    if (seen->content != entry.content) return false;
    if (seen->version == entry.version) return true;
  }
  if (!backing_) {
    static std::mutex sharing;
    static std::weak_ptr<Backing> shared;
    const std::lock_guard sharing_lock(sharing);
    backing_ = shared.lock();
    if (!backing_ || backing_->end > kMaxBackingBytes) shared = backing_ = std::make_shared<Backing>();
    // A container may have no folder that it can write to.
    if (!backing_->descriptor) backing_->descriptor = Descriptor(memfd_create("patchfeed-seen", MFD_CLOEXEC));
    base_ = std::exchange(backing_->end, backing_->end + slots_ * kSlotBytes);
  }
  const Slot slot{number + 1, entry};
  write_fully(backing_->descriptor.get(), offset_of(number), std::as_bytes(std::span(&slot, 1)));
  return true;
}

}  // namespace patchfeed
