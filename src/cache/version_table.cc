#include "cache/version_table.h"

#include <fcntl.h>

#include "cache/cache_folder.h"

namespace patchfeed {
namespace {

// The file is sparse, and takes 32 MiB at most.
constexpr uint64_t kSlots = uint64_t{1} << 20U;

struct Slot {
  int64_t first_changed = 0;
  int64_t last_changed = 0;
  uint64_t attributes = 0;
  uint64_t checksum = 0;  // of these and the file, so that a torn or foreign slot is passed over

  [[nodiscard]] uint64_t checksum_for(Digest file) const {
    return file.add(first_changed).add(last_changed).add(static_cast<int64_t>(attributes)).low();
  }
};

}  // namespace

Digest VersionTable::version_of(const std::string& real_path, const FileStatus& status) {
  std::call_once(opened_, [&] {
    if (folder_.empty() || !make_private_folder(folder_)) return;
    const std::string path = folder_ + "/.versions-1";
    table_ = Descriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (!table_) table_ = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
  });
  Digest file = Digest().add(real_path).add(status.size).add(status.modified);
  if (!table_) return file.add(status.changed);

  Slot slot;
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(&slot, 1));
  const auto offset = static_cast<int64_t>(file.low() % kSlots * sizeof slot);
  const bool known = read_fully(table_.get(), offset, bytes) == sizeof slot && slot.checksum == slot.checksum_for(file);
  if (!known || slot.last_changed != status.changed) {
    const bool same_content = known && slot.attributes != status.attributes;
    slot = {same_content ? slot.first_changed : status.changed, status.changed, status.attributes};
    slot.checksum = slot.checksum_for(file);
    write_fully(table_.get(), offset, bytes);
  }
  return file.add(slot.first_changed);
}

}  // namespace patchfeed
