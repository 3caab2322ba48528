#include "storage/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "core/box.h"
#include "core/error.h"
#include "storage/stamp.h"

namespace patchfeed {
namespace {

constexpr int64_t kCheckEveryMilliseconds = 200;

Digest version_of(const std::string& real_path, const struct stat& status) {
  Digest version;
  version.add(real_path).add(status.st_size);
  for (const timespec& time : {status.st_mtim, status.st_ctim}) version.add(time.tv_sec).add(time.tv_nsec);
  return version;
}

[[noreturn]] void fail_to_open(const std::string& name) {
  const int number = errno;
  if (number == EMFILE || number == ENFILE) {
    fail(ErrorCode::kResources, "{}: {}; raise the limit with ulimit -n", name, errno_text(number));
  }
  fail(number == EACCES ? ErrorCode::kAccess : ErrorCode::kData,
       "{}: cannot open: {}; check the path and its permissions", name, errno_text(number));
}

}  // namespace

File::~File() { table_.forget(*this); }

// Not by ctime, unlike the version: a chmod or a backup's hard link must not end a week's training.
bool File::has_our_content(const struct stat& status) const {
  return status.st_size == size() && status.st_mtim.tv_sec == origin_.modified.tv_sec &&
         status.st_mtim.tv_nsec == origin_.modified.tv_nsec;
}

std::shared_ptr<const Descriptor> File::descriptor() const {
  if (!recently_used_.load(std::memory_order_relaxed)) recently_used_ = true;
  {
    const std::lock_guard lock(mutex_);
    if (descriptor_) return descriptor_;
  }
  Descriptor opened;
  if (origin_.reopen) {
    opened = origin_.reopen();
  } else {
    // O_NONBLOCK: a FIFO put in the file's place must not hang us.
    opened = Descriptor(::open(real_path().c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (!opened && errno == ENOENT) fail_changed();
    if (!opened) fail_to_open(name());
    struct stat status {};
    if (fstat(opened.get(), &status) != 0 || !has_our_content(status)) fail_changed();
  }
  // The kernel's guesses read several times what a patch needs; will_need says exactly what comes next.
  posix_fadvise(opened.get(), 0, 0, POSIX_FADV_RANDOM);
  auto shared = std::make_shared<const Descriptor>(std::move(opened));
  {
    const std::lock_guard lock(mutex_);
    if (descriptor_) return descriptor_;
    descriptor_ = shared;
  }
  table_.count_descriptor(*this);
  return shared;
}

void File::read(int64_t offset, std::span<std::byte> out) const {
  read_and_keep(offset, out);
  if (!table_.drops_pages_ || out.empty()) return;
  // The kernel drops only whole pages.
  const int64_t first = offset - offset % page_size();
  posix_fadvise(descriptor()->get(), first, round_up(offset + std::ssize(out), page_size()) - first,
                POSIX_FADV_DONTNEED);
}

void File::read_and_keep(int64_t offset, std::span<std::byte> out) const {
  const int64_t wanted = std::ssize(out);
  if (offset < 0 || offset > size() || wanted > size() - offset) {
    fail(ErrorCode::kData, "{}: truncated: {} bytes at offset {} lie beyond its {} bytes; copy or write it again",
         name(), wanted, offset, size());
  }
  const int64_t count = read_fully(descriptor()->get(), offset, out);
  if (count < 0) {
    fail(ErrorCode::kData, "{}: cannot read at offset {}: {}; check the disk or mount", name(), offset, errno_text());
  }
  if (count < wanted) fail_changed();
}

std::string File::read_text(int64_t offset, int64_t length) const {
  std::string text(std::clamp<int64_t>(size() - offset, 0, length), '\0');
  if (!text.empty()) read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void File::will_need(int64_t offset, int64_t length) const {
  // The kernel cuts one request down to the device's read-ahead size, which is 128 KiB by default.
  constexpr int64_t kRequest = int64_t{128} << 10;
  const auto held = descriptor();
  const int64_t end = offset + length;
  for (offset -= offset % page_size(); offset < end; offset += kRequest) {
    posix_fadvise(held->get(), offset, std::min(kRequest, end - offset), POSIX_FADV_WILLNEED);
  }
}

std::shared_ptr<const Block> File::window(int64_t index, BlockCache::Evict evict) const {
  const int64_t length = std::min(kWindowStep + kMaxSpan, size() - index * kWindowStep);
  return table_.blocks_.mapped({version(), index}, length, evict, [&] {
    ever_mapped_ = true;
    Mapping mapping(length, PROT_READ, MAP_SHARED, descriptor()->get(), index * kWindowStep);
    if (mapping) madvise(mapping.data(), length, MADV_RANDOM);
    return mapping;
  });
}

std::shared_ptr<const Block> File::huge_pages(int64_t offset, int64_t length) const {
  return offset + length <= size() ? table_.huge_pages_.map(*descriptor(), offset, length) : nullptr;
}

void File::check_unchanged() const {
  if (origin_.reopen) return;
  const int64_t now = coarse_milliseconds();
  if (now < next_check_.load(std::memory_order_relaxed)) return;
  struct stat status {};
  if (stat(real_path().c_str(), &status) != 0 || !has_our_content(status)) fail_changed();
  next_check_.store(now + kCheckEveryMilliseconds, std::memory_order_relaxed);
}

void File::fail_changed() const {
  next_check_ = 0;
  fail(ErrorCode::kData, "{}: truncated, changed, removed or unreadable since it was opened; restore it and open again",
       name());
}

FileTable::FileTable(const Roots& roots, BlockCache& blocks, int max_descriptors)
    : roots_(roots), blocks_(blocks), max_descriptors_(max_descriptors) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (max_descriptors == 0) max_descriptors_ = std::clamp<rlim_t>(limit.rlim_cur / 3, 4, 16384);
}

std::shared_ptr<const File> FileTable::open(const std::string& path) {
  if (auto file = open_if_present(path)) return file;
  fail(ErrorCode::kData, "{}: no such file; check the path", path);
}

std::shared_ptr<const File> FileTable::open_if_present(const std::string& path) {
  const std::string real_path = roots_.resolve(path);
  struct stat status {};
  if (stat(real_path.c_str(), &status) != 0) {
    if (errno != ENOENT && errno != ENOTDIR) fail_to_open(path);
    if (lstat(path.c_str(), &status) != 0) return nullptr;
    fail(ErrorCode::kData, "{}: a dangling link to {}; restore the target or remove the link", path, real_path);
  }
  if (!S_ISREG(status.st_mode)) fail(ErrorCode::kData, "{}: not a regular file; name a file", path);
  StampRecorder::note(status);
  return adopt({path, real_path, status.st_size, version_of(real_path, status), nullptr, status.st_mtim});
}

std::shared_ptr<const File> FileTable::adopt(File::Origin origin) {
  std::shared_ptr<const File> known;  // outlives the lock, since a file's destructor takes it
  const std::lock_guard lock(mutex_);
  std::weak_ptr<const File>& slot = by_version_[origin.version.low()];
  known = slot.lock();
  if (known && known->version() == origin.version) return known;
  auto file = std::make_shared<const File>(*this, std::move(origin));
  slot = file;
  return file;
}

void FileTable::count_descriptor(const File& file) {
  std::vector<std::shared_ptr<const File>> visited;  // outlives the lock, as above
  const std::lock_guard lock(mutex_);
  with_descriptor_.push_back(file.weak_from_this());
  while (with_descriptor_.size() > max_descriptors_) {
    const auto& oldest = visited.emplace_back(with_descriptor_.front().lock());
    with_descriptor_.pop_front();
    if (!oldest) continue;
    if (visited.size() <= max_descriptors_ && oldest->recently_used_.exchange(false)) {
      with_descriptor_.push_back(oldest);
    } else {
      const std::lock_guard file_lock(oldest->mutex_);
      oldest->descriptor_.reset();
    }
  }
}

void FileTable::forget(const File& file) {
  if (file.ever_mapped_) {
    for (int64_t i = 0; i * File::kWindowStep < file.size(); ++i) blocks_.erase({file.version(), i});
  }
  const std::lock_guard lock(mutex_);
  // A dead file's place in the queue keeps its memory, and a Zarr array goes through files by the thousand.
  if (++forgotten_ > 64 + with_descriptor_.size() / 4) {
    std::erase_if(with_descriptor_, [](const auto& entry) { return entry.expired(); });
    forgotten_ = 0;
  }
  const auto found = by_version_.find(file.version().low());
  if (found != by_version_.end() && found->second.expired()) by_version_.erase(found);
}

}  // namespace patchfeed
