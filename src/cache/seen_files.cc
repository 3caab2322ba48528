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
constexpr uint64_t kMaxSlots = uint64_t{1} << 30U;
// File systems limit even a sparse file's apparent size.
constexpr int64_t kMaxBackingBytes = 1024 * kGiB;

struct Slot {
  uint64_t number_from_one = 0;
  SeenFiles::Entry entry;
};
constexpr int64_t kSlotBytes = sizeof(Slot);

thread_local SeenFiles::Scope* current = nullptr;

}  // namespace

struct SeenFiles::Backing {
  Descriptor descriptor = open_unnamed_file(temporary_folder());
  int64_t end = 0;
};

SeenFiles::Scope::Scope(Range start) : start_(std::move(start)), outer_(std::exchange(current, this)) {}

SeenFiles::Scope::~Scope() { current = outer_; }

SeenFiles::Range SeenFiles::range_for(int64_t count) {
  Range range;
  if (current != nullptr) {
    range = {current->start_.files, current->start_.first + current->taken_};
    current->taken_ += count;
  }
  return range.files ? range : Range{std::make_shared<SeenFiles>(count)};
}

SeenFiles::SeenFiles(uint64_t count) : slots_(static_cast<int64_t>(std::clamp<uint64_t>(count, 1, kMaxSlots))) {}

SeenFiles::~SeenFiles() {
  if (!backing_) return;
  fallocate(backing_->descriptor.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, base_, slots_ * kSlotBytes);
}

int64_t SeenFiles::offset_of(uint64_t number) const {
  return base_ + static_cast<int64_t>(number % slots_) * kSlotBytes;
}

std::optional<SeenFiles::Entry> SeenFiles::find(uint64_t number) const {
  const std::lock_guard lock(mutex_of(number));
  return find_locked(number);
}

std::optional<SeenFiles::Entry> SeenFiles::find_locked(uint64_t number) const {
  Slot slot;
  if (is_backed_)
    read_fully(backing_->descriptor.get(), offset_of(number), std::as_writable_bytes(std::span(&slot, 1)));
  return slot.number_from_one == number + 1 ? std::optional(slot.entry) : std::nullopt;
}

void SeenFiles::take_backing() {
  static std::mutex sharing;
  static std::weak_ptr<Backing> shared;
  const std::lock_guard lock(sharing);
  if (is_backed_) return;
  backing_ = shared.lock();
  if (!backing_ || backing_->end > kMaxBackingBytes) shared = backing_ = std::make_shared<Backing>();
  // A container may have no folder that it can write to.
  if (!backing_->descriptor) backing_->descriptor = Descriptor(memfd_create("patchfeed-seen", MFD_CLOEXEC));
  base_ = std::exchange(backing_->end, backing_->end + slots_ * kSlotBytes);
  is_backed_ = true;
}

bool SeenFiles::note(uint64_t number, const Entry& entry) {
  const std::lock_guard lock(mutex_of(number));
  if (const std::optional<Entry> seen = find_locked(number)) {
    if (seen->content != entry.content) return false;
    if (seen->version == entry.version) return true;
  }
  if (!is_backed_) take_backing();
  const Slot slot{number + 1, entry};
  write_fully(backing_->descriptor.get(), offset_of(number), std::as_bytes(std::span(&slot, 1)));
  return true;
}

}  // namespace patchfeed
