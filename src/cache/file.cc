#include "cache/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstring>

#include "base/box.h"
#include "base/error.h"
#include "base/tally.h"
#include "cache/file_table.h"
#include "cache/new_pages.h"
#include "cache/remote_files.h"
#include "store/file_store.h"

namespace patchfeed {
namespace {

constexpr int64_t kCheckEveryMilliseconds = 200;

// The bytes that the kernel's cache could give at once, or -1 with errno set.
int64_t read_cached(const Store::Handle& handle, int64_t offset, std::span<std::byte> out) {
  const iovec buffer{out.data(), out.size()};
  return preadv2(handle.descriptor()->get(), &buffer, 1, offset, RWF_NOWAIT);
}

}  // namespace

File::File(FileTable& table, Origin origin)
    : table_(table), origin_(std::move(origin)), next_check_(coarse_milliseconds() + kCheckEveryMilliseconds) {}

File::~File() { table_.forget(*this); }

// Not by ctime: a chmod or a backup's hard link must not end a week's training.
bool File::has_our_content(const FileStatus& status) const {
  return status.kind == FileStatus::Kind::kFile && status.size == size() && status.modified == origin_.modified;
}

std::unique_ptr<Store::Handle> File::open() const {
  if (is_ours()) return make_file_handle(origin_.reopen(), name());
  std::unique_ptr<Store::Handle> opened;
  table_.watchdog().watch(name(), [&] {
    opened = table_.store_.open(real_path(), name());
    if (!opened || !has_our_content(opened->status())) fail_changed();
  });
  return opened;
}

std::shared_ptr<const Store::Handle> File::handle() const {
  if (!recently_used_.load(std::memory_order_relaxed)) recently_used_ = true;
  {
    const std::lock_guard lock(mutex_);
    if (handle_) return handle_;
  }
  std::unique_ptr<Store::Handle> opened;
  retry_transient([&] { opened = open(); });
  std::shared_ptr<const Store::Handle> shared = table_.share(std::move(opened), *this);
  {
    const std::lock_guard lock(mutex_);
    if (handle_) return handle_;
    handle_ = shared;
  }
  table_.count_handle(*this);
  return shared;
}

void File::close() const {
  std::shared_ptr<const Store::Handle> closed;
  const std::lock_guard lock(mutex_);
  closed = std::exchange(handle_, nullptr);
}

std::shared_ptr<const Descriptor> File::descriptor() const {
  if (is_object()) return nullptr;
  std::shared_ptr<const Store::Handle> held = handle();
  const Descriptor* descriptor = held->descriptor();
  return {std::move(held), descriptor};
}

void File::check_range(int64_t offset, int64_t length) const {
  if (offset >= 0 && offset <= size() && length <= size() - offset) return;
  fail(ErrorCode::kData, "{}: truncated: {} bytes at offset {} lie beyond its {} bytes; copy or write it again", name(),
       length, offset, size());
}

void File::read_from_store(int64_t offset, std::span<const std::span<std::byte>> buffers) const {
  int64_t missing = 0;
  for (const std::span<std::byte> buffer : buffers) missing += std::ssize(buffer);
  std::shared_ptr<const Store::Handle> held = handle();
  retry_transient([&] {
    // The failure may have been the handle's own, as a stale one of NFS is.
    const std::shared_ptr<const Store::Handle> tried =
        held ? std::exchange(held, nullptr) : table_.share(open(), *this);
    const auto read = [&] { missing -= tried->read(offset, buffers); };
    try {
      is_local() && NonBlocking::active() ? read() : table_.watchdog().watch(name(), read);
    } catch (const TransientError&) {
      close();
      throw;
    }
  });
  if (missing > 0) fail_changed();
}

bool File::read_from_pages(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const BlockKey key = page_key(offset / kPageBytes);
    const std::shared_ptr<const Block> page = table_.blocks_.find(key);
    if (!page) return false;
    NonBlocking::note_use(key);
    const int64_t count = std::min(std::ssize(out), kPageBytes - offset % kPageBytes);
    std::memcpy(out.data(), page->memory.data() + offset % kPageBytes, count);
    offset += count;
    out = out.subspan(count);
  }
  return true;
}

void File::read_and_keep(int64_t offset, std::span<std::byte> out) const {
  check_range(offset, std::ssize(out));
  if (!is_local() && read_from_pages(offset, out)) return;
  if (!is_local() && NonBlocking::active()) throw NotFetched(Extent{shared_from_this(), offset, std::ssize(out)});
  is_object() ? table_.remote_->read(*this, offset, out) : read_from_store(offset, {&out, 1});
}

void File::read(int64_t offset, std::span<std::byte> out) const {
  read_unchecked(offset, out);
  check_unchanged();
}

void File::read_unchecked(int64_t offset, std::span<std::byte> out) const {
  read_and_keep(offset, out);
  if (is_local() || !NonBlocking::active()) drop_pages(offset, std::ssize(out));
}

void File::drop_pages(int64_t offset, int64_t length) const {
  if (!table_.drops_pages_ || length == 0) return;
  // The kernel drops only whole pages.
  const int64_t first = offset - offset % page_size();
  if (const auto held = descriptor()) {
    posix_fadvise(held->get(), first, round_up(offset + length, page_size()) - first, POSIX_FADV_DONTNEED);
  }
}

void File::read_planned(int64_t offset, std::span<std::byte> out) const {
  // Where pages are dropped, one read takes the page that it shares with the next.
  if (is_local() && NonBlocking::active() && !table_.drops_pages_ && tells_if_cached_.load(std::memory_order_relaxed)) {
    check_range(offset, std::ssize(out));
    const int64_t count = read_cached(*handle(), offset, out);
    if (count == std::ssize(out)) return;
    if (count > 0 || (count < 0 && errno == EAGAIN)) {
      throw NotFetched(Extent{shared_from_this(), offset, std::ssize(out)});
    }
    if (count < 0 && errno == EOPNOTSUPP) tells_if_cached_ = false;
  }
  read_unchecked(offset, out);
}

std::string File::read_text(int64_t offset, int64_t length) const {
  std::string text(std::clamp<int64_t>(size() - offset, 0, length), '\0');
  if (!text.empty()) read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

bool File::is_cached(int64_t offset) const {
  std::byte byte{};
  const std::shared_ptr<const Store::Handle> held = handle();
  const int64_t count = read_cached(*held, offset, {&byte, 1});
  if (count >= 0 || errno != EOPNOTSUPP) return count == 1;
  // No disk answers in less time.
  constexpr double kCachedSeconds = 20e-6;
  const double began = steady_seconds();
  return read_fully(held->descriptor()->get(), offset, {&byte, 1}) == 1 && steady_seconds() - began < kCachedSeconds;
}

void File::will_need(int64_t offset, int64_t length) const {
  // The kernel cuts one request down to the device's read-ahead size, which is 128 KiB by default.
  constexpr int64_t kRequest = int64_t{128} << 10;
  if (!is_local() && NonBlocking::active()) return;
  const auto held = descriptor();
  const int64_t end = offset + length;
  for (offset -= offset % page_size(); held && offset < end; offset += kRequest) {
    posix_fadvise(held->get(), offset, std::min(kRequest, end - offset), POSIX_FADV_WILLNEED);
  }
}

int64_t File::take_bytes_fetched_at_opening() const {
  return is_object() ? origin_.object->fetched_at_opening.exchange(0) : 0;
}

void File::load_pages(int64_t first, int64_t count) const {
  if (is_object()) return table_.remote_->load_pages(*this, first, count);
  NewPages pages(table_.blocks_, size(), first, count);
  if (pages.blocks.empty()) return;
  read_from_store(first * kPageBytes, pages.buffers);
  drop_pages(first * kPageBytes, count * kPageBytes);
  // What is cached under a version must come from that version.
  check_unchanged();
  pages.publish(table_.blocks_, version(), first);
}

Mapping File::map(int64_t offset, int64_t length) const {
  Mapping mapping(length, PROT_READ, MAP_SHARED, descriptor()->get(), offset);
  if (mapping) madvise(mapping.data(), length, MADV_RANDOM);
  return mapping;
}

std::shared_ptr<const Block> File::window(int64_t index, BlockCache::Evict evict) const {
  if (!is_local()) return nullptr;
  const int64_t length = std::min(kWindowStep + kMaxSpan, size() - index * kWindowStep);
  return table_.blocks_.mapped({version(), index}, length, evict, [&] {
    ever_mapped_ = true;
    return map(index * kWindowStep, length);
  });
}

std::shared_ptr<const Block> File::map_once(int64_t offset, int64_t length) const {
  std::shared_ptr<Block> block = is_local() ? table_.blocks_.unlisted(length, BlockCache::Evict::kIdle) : nullptr;
  if (block) block->memory = map(offset, length);
  return block && block->memory ? block : nullptr;
}

// A remote file's pages were checked when they were loaded.
bool File::needs_checking() const { return !is_ours() && !is_object() && (is_local() || !NonBlocking::active()); }

// write() moves the mtime first, so bytes that were read earlier than a good answer are the old ones.
void File::check_unchanged() const {
  if (!needs_checking()) return;
  const auto check = [&] {
    if (!has_our_content(handle()->status())) fail_changed();
  };
  retry_transient([&] {
    try {
      is_local() ? check() : table_.watchdog().watch(name(), check);
    } catch (const TransientError&) {
      close();
      throw;
    }
  });
  check_now_and_then();
}

void File::check_now_and_then() const {
  if (!needs_checking()) return;
  const int64_t now = coarse_milliseconds();
  if (now < next_check_.load(std::memory_order_relaxed)) return;
  if (!has_our_content(table_.stat(real_path()))) fail_changed();
  next_check_.store(now + kCheckEveryMilliseconds, std::memory_order_relaxed);
}

void File::fail_changed() const {
  next_check_ = 0;
  fail(ErrorCode::kData, "{}: truncated, changed, removed or unreadable since it was opened; restore it and open again",
       name());
}

}  // namespace patchfeed
