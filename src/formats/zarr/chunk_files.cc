#include "formats/zarr/chunk_files.h"

#include "base/error.h"

namespace patchfeed::zarr {

ChunkFiles::ChunkFiles(FileTable& files, std::string folder, const File& document, int64_t count)
    : files_(files),
      folder_(std::move(folder)),
      mount_(document.mount()),
      is_local_(document.is_local()),
      seen_(SeenFiles::range_for(count)) {}

std::optional<uint64_t> ChunkFiles::version(const Key& key) {
  if (const std::optional<SeenFiles::Entry> seen = seen_.find(key.number)) {
    return seen->content == 0 ? std::nullopt : std::optional(seen->version);
  }
  const std::shared_ptr<const File> file = look_up(key);
  return file ? std::optional(file->version().low()) : std::nullopt;
}

std::shared_ptr<const File> ChunkFiles::open(const Key& key) {
  if (const std::optional<SeenFiles::Entry> seen = seen_.find(key.number)) {
    if (seen->content == 0) return nullptr;
    if (std::shared_ptr<const File> held = files_.find(seen->version)) return held;
  }
  return look_up(key);
}

std::shared_ptr<const File> ChunkFiles::look_up(const Key& key) {
  if (!is_local_ && NonBlocking::active()) {
    throw NotFetched(ReadPlan::Lookup{mount_, [self = shared_from_this(), key] { return self->look_up(key); }});
  }
  const std::string path = folder_ + "/" + key.name;
  std::shared_ptr<const File> file = files_.open_if_present(path);
  if (!file) check_merely_absent(key.name);
  SeenFiles::Entry entry;
  if (file) entry = {Digest().add(file->size()).add(file->modified()).low() | 1U, file->version().low()};
  if (!seen_.note(key.number, entry)) {
    fail(ErrorCode::kData, "{}: {} since it was first read; finish writing the array, and open it again", path,
         file ? "changed" : "removed");
  }
  return file;
}

// A chunk with no file is fill, but not if the array was removed or a folder on the way is a dangling link.
void ChunkFiles::check_merely_absent(std::string name) const {
  std::string parent;
  FileTable::Entry entry;
  do {
    const size_t slash = name.rfind('/');
    name.resize(slash == std::string::npos ? 0 : slash);
    parent = name.empty() ? folder_ : folder_ + "/" + name;
    entry = files_.look_at(parent);
  } while (entry.is_absent() && !entry.is_dangling_link && !name.empty());
  if (entry.is_folder()) return;
  fail(ErrorCode::kData, "{} is gone, a dangling link or no folder; restore it from a good copy", parent);
}

void ChunkFiles::stamp(const Key& key) const {
  try {
    files_.open_if_present(folder_ + "/" + key.name);
  } catch (const Error&) {
    return;  // a read of that chunk reports it
  }
}

// A sum, so that the order of listing does not matter.
uint64_t ChunkFiles::sum_of_versions(const std::string& folder, int depth) const {
  uint64_t sum = 0;
  files_.list(folder, [&](std::string_view name) {
    const std::string path = fmt::format("{}/{}", folder, name);
    const FileTable::Entry entry = files_.look_at(path);
    if (entry.is_absent()) return;
    if (!entry.is_folder()) sum += files_.version_of(entry).add(path).low();
    if (entry.is_folder() && depth > 0) sum += sum_of_versions(path, depth - 1);
  });
  return sum;
}

}  // namespace patchfeed::zarr
