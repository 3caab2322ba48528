#include "cache/version_table.h"

#include <fcntl.h>

#include <array>

#include "cache/cache_folder.h"

namespace patchfeed {
namespace {

// The table grows with the files that it has seen, to 32 MiB. A file's slot is in the first level whose bucket for it
// had room. In the last level it replaces another.
constexpr std::array<uint64_t, 5> kBucketsInLevel{32, 256, 2048, 16384, 46816};
constexpr size_t kSlotsInBucket = 16;

struct Slot {
  int64_t first_changed = 0;
  int64_t last_changed = 0;
  uint64_t attributes = 0;
  uint32_t tag = 0;       // of the file; 0 if the slot is free
  uint32_t checksum = 0;  // of the times, the attributes and the file, so that a torn or foreign slot is passed over

  [[nodiscard]] uint32_t checksum_for(Digest file) const {
    return static_cast<uint32_t>(file.add(first_changed).add(last_changed).add(static_cast<int64_t>(attributes)).low());
  }
};

Digest key_of(const std::string& real_path, const FileStatus& status) {
  return Digest().add(real_path).add(status.size).add(status.modified);
}

uint32_t tag_of(const Digest& file) { return static_cast<uint32_t>(file.low() >> 32U) | 1U; }

// The offset of the file's slot, or of the one that it should take, and what is there.
std::pair<int64_t, Slot> find_slot(const Descriptor& table, const Digest& file) {
  // Probing starts at a place of the file's own, so that threads which add to one bucket seldom meet.
  const size_t start = file.low() % kSlotsInBucket;
  uint64_t level_start = 0;
  int64_t offset = 0;
  for (const uint64_t buckets : kBucketsInLevel) {
    std::array<Slot, kSlotsInBucket> bucket{};
    offset = static_cast<int64_t>((level_start + file.low() / kSlotsInBucket % buckets) * sizeof bucket);
    read_fully(table.get(), offset, std::as_writable_bytes(std::span(bucket)));
    for (size_t i = 0; i < kSlotsInBucket; ++i) {
      const size_t place = (start + i) % kSlotsInBucket;
      const Slot& slot = bucket.at(place);
      if (slot.tag == 0 || slot.tag == tag_of(file)) return {offset + place * sizeof slot, slot};
    }
    level_start += buckets;
  }
  return {offset + start * sizeof(Slot), Slot()};
}

}  // namespace

Digest VersionTable::version_of(const std::string& real_path, const FileStatus& status) {
  return key_of(real_path, status).add(first_changed(real_path, status));
}

int64_t VersionTable::first_changed(const std::string& real_path, const FileStatus& status) {
  std::call_once(opened_, [&] {
    if (folder_.empty() || !make_private_folder(folder_)) return;
    const std::string path = folder_ + "/.versions-1";
    table_ = Descriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (!table_) table_ = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
  });
  if (!table_) return status.changed;

  const Digest file = key_of(real_path, status);
  auto [offset, slot] = find_slot(table_, file);
  const bool known = slot.tag != 0 && slot.checksum == slot.checksum_for(file);
  if (!known || slot.last_changed != status.changed) {
    const bool same_content = known && slot.attributes != status.attributes;
    slot = {same_content ? slot.first_changed : status.changed, status.changed, status.attributes, tag_of(file)};
    slot.checksum = slot.checksum_for(file);
    write_fully(table_.get(), offset, std::as_bytes(std::span(&slot, 1)));
  }
  return slot.first_changed;
}

}  // namespace patchfeed
