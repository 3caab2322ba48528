#include "cache/object_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

#include "base/box.h"
#include "base/text.h"

namespace patchfeed {
namespace {

constexpr int64_t kLayoutVersion = 1;
constexpr int64_t kPagesInFile = 64 * kMiB / File::kPageBytes;
constexpr int64_t kDiskBlock = 4 * kKiB;

struct Header {
  uint64_t checksum = 0;
  int64_t asked = 0;
  int64_t size = 0;
  std::array<char, 232> etag{};  // ends in a zero

  [[nodiscard]] uint64_t checksum_for(Digest place) const {
    return place.add(std::as_bytes(std::span(this, 1)).subspan(sizeof checksum)).low();
  }
};

int64_t checksum_offset(int64_t page) { return static_cast<int64_t>(sizeof(Header)) + page % kPagesInFile * 8; }

int64_t page_offset(const ObjectCache::Object& object, int64_t page) {
  const int64_t pages = std::min(kPagesInFile, ceil_div(object.size, File::kPageBytes));
  return round_up(checksum_offset(0) + 8 * pages, kDiskBlock) + page % kPagesInFile * File::kPageBytes;
}

uint64_t checksum_of(const ObjectCache::Object& object, int64_t page, std::span<const std::byte> bytes) {
  return Digest(object.version).add(page).add(bytes).low() | 1U;
}

template <typename T>
bool read_value(const Descriptor& file, int64_t offset, T& value) {
  return read_fully(file.get(), offset, std::as_writable_bytes(std::span(&value, 1))) == sizeof value;
}

template <typename T>
void write_value(const Descriptor& file, int64_t offset, const T& value) {
  write_fully(file.get(), offset, std::as_bytes(std::span(&value, 1)));
}

Descriptor open_to_read(const std::string& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
  if (file) futimens(file.get(), nullptr);  // eviction goes by mtime
  return file;
}

}  // namespace

std::string ObjectCache::path_of(const Digest& place, int64_t page) const {
  return folder_.path_of(Digest(place).add(kLayoutVersion).add(page / kPagesInFile).hex() + ".fetched");
}

Descriptor ObjectCache::open_to_write(const Object& object, int64_t page) const {
  const std::string path = path_of(object.place, page);
  Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW));
  if (file) return file;
  file = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (file) CacheFolder::label(file.get(), object.url, 0);
  return file;
}

std::optional<Sighting> ObjectCache::sighting_of(const Digest& place) const {
  Header header;
  if (!is_on() || !read_value(open_to_read(path_of(place, 0)), 0, header)) return std::nullopt;
  if (header.checksum != header.checksum_for(place) || header.etag.back() != '\0') return std::nullopt;
  return Sighting{{FileStatus::Kind::kFile, header.size, header.etag.data()}, header.asked};
}

void ObjectCache::note(const Object& object, const Sighting& sighting) {
  Header header{0, sighting.asked, sighting.status.size};
  const std::string& etag = sighting.status.etag;
  if (!is_on() || etag.size() >= header.etag.size()) return;
  if (sighting.status.kind != FileStatus::Kind::kFile) {
    unlink(path_of(object.place, 0).c_str());
    return;
  }
  std::ranges::copy(etag, header.etag.begin());
  header.checksum = header.checksum_for(object.place);
  if (const auto claim = folder_.claim(kDiskBlock, CacheFolder::Need::kOptional)) {
    write_value(open_to_write(object, 0), 0, header);
  }
}

std::vector<bool> ObjectCache::read(const Object& object, int64_t first, int64_t count,
                                    FunctionRef<Pages()> room) const {
  std::vector<bool> found(count);
  Descriptor file;
  for (int64_t page = first; is_on() && page < first + count; ++page) {
    if (page == first || page % kPagesInFile == 0) file = open_to_read(path_of(object.place, page));
    uint64_t checksum = 0;
    if (!file || !read_value(file, checksum_offset(page), checksum) || checksum == 0) continue;
    if (page - first >= std::ssize(room())) break;
    const std::span<std::byte> bytes = room()[page - first];
    found[page - first] = read_fully(file.get(), page_offset(object, page), bytes) == std::ssize(bytes) &&
                          checksum == checksum_of(object, page, bytes);
  }
  return found;
}

void ObjectCache::write(const Object& object, int64_t first, Pages pages) {
  int64_t bytes = 0;
  for (const std::span<std::byte> page : pages) bytes += round_up(std::ssize(page), kDiskBlock);
  const CacheFolder::Claim claim = bytes > 0 ? folder_.claim(bytes, CacheFolder::Need::kOptional) : nullptr;
  Descriptor file;
  for (int64_t page = first; claim && page < first + std::ssize(pages); ++page) {
    if (page == first || page % kPagesInFile == 0) file = open_to_write(object, page);
    if (!file || !write_fully(file.get(), page_offset(object, page), pages[page - first])) return;
    write_value(file, checksum_offset(page), checksum_of(object, page, pages[page - first]));
  }
}

Descriptor ObjectCache::lock(const Digest& place, int64_t first, int64_t count) const {
  constexpr int64_t kPatienceMilliseconds = 20'000;
  if (!is_on()) return {};
  const auto open_locks = [&] {
    return Descriptor(open(folder_.path_of(".fetch-lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  };
  Descriptor locks = open_locks();
  if (!locks && make_private_folder(folder_.path())) locks = open_locks();
  struct flock range {};
  range.l_type = F_WRLCK;
  range.l_start = static_cast<off_t>(place.low() >> 2U) + first + 1;
  range.l_len = count;
  const int64_t deadline = coarse_milliseconds() + kPatienceMilliseconds;
  for (int pause = 1; locks && fcntl(locks.get(), F_OFD_SETLK, &range) != 0; pause = std::min(2 * pause, 16)) {
    if ((errno != EAGAIN && errno != EACCES) || coarse_milliseconds() > deadline) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(pause));
  }
  return locks;
}

}  // namespace patchfeed
