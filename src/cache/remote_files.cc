#include "cache/remote_files.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>

#include "base/box.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "base/url.h"
#include "cache/new_pages.h"

namespace patchfeed {
namespace {

using Kind = FileStatus::Kind;
constexpr int64_t kPage = File::kPageBytes;
constexpr int64_t kBytesForASighting = 192;
constexpr int64_t kMostBytesAtOpening = 4 * kMiB;
// The indexes of a place's two keys: for the object of that name, and for the folder.
constexpr int64_t kObject = 0;
constexpr int64_t kFolder = 1;

// Where nothing may be listed, these show that a name is a folder. Whoever opens it reads them next.
constexpr std::array<std::string_view, 6> kMarkers{"zarr.json", ".zarray",         ".zgroup",
                                                   ".zattrs",   "attributes.json", "info"};

// Of the wall clock, since daemons that share a cache compare them.
int64_t now() { return std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1); }

bool is_likely_a_folder(const std::string& url) {
  const std::string folder = url + "/";
  return folder.find(".zarr/") != std::string::npos || folder.find(".n5/") != std::string::npos;
}

// `at` counts from the first page. What lies beyond the last is dropped.
void scatter(ObjectCache::Pages pages, int64_t at, std::span<const std::byte> bytes) {
  while (!bytes.empty() && at / kPage < std::ssize(pages)) {
    const std::span<std::byte> room = pages[at / kPage].subspan(at % kPage);
    const size_t count = std::min(room.size(), bytes.size());
    std::memcpy(room.data(), bytes.data(), count);
    bytes = bytes.subspan(count);
    at += static_cast<int64_t>(count);
  }
}

// Visits the first and the count of each run of numbers below `count` that are `wanted`.
void for_each_run(int64_t count, FunctionRef<bool(int64_t)> wanted, FunctionRef<void(int64_t, int64_t)> visit) {
  for (int64_t first = 0, end = 0; first < count; first = end + 1) {
    for (end = first; end < count && wanted(end);) ++end;
    if (end > first) visit(first, end - first);
  }
}

}  // namespace

// Lets one thread at a time ask about a place, so that the others can use its answer.
class RemoteFiles::Turn {
 public:
  Turn(RemoteFiles& files, const BlockKey& key) : files_(files), key_(key) {
    std::unique_lock lock(files.mutex_);
    while (true) {
      const auto [entry, is_ours] = files.asking_.try_emplace(key, std::make_shared<std::condition_variable>());
      if (is_ours) return;
      std::shared_ptr(entry->second)->wait(lock);
    }
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    const std::lock_guard lock(files_.mutex_);
    files_.asking_.extract(key_).mapped()->notify_all();
  }

 private:
  RemoteFiles& files_;
  BlockKey key_;
};

RemoteFiles::RemoteFiles(const ObjectStore& store, Budget& budget, BlockCache& blocks, CacheFolder& folder)
    : store_(store),
      budget_(budget),
      blocks_(blocks),
      disk_(folder),
      fresh_since_(now()),
      most_recent_(std::clamp<int64_t>(budget.total() / 256 / kBytesForASighting, 1024, 16384)) {}

RemoteFiles& RemoteFiles::of(const File& file) { return *file.table_.remote_; }

void RemoteFiles::doubt_earlier_answers() { fresh_since_ = now(); }

int64_t RemoteFiles::prefetch_bytes() const { return std::clamp<int64_t>(budget_.unreserved() / 8, kPage, 64 * kMiB); }

Digest RemoteFiles::place_of(const std::string& url) const { return Digest().add(store_.location_of(url)).add(url); }

// The ETag stands in for the mtime, so whatever compares files by size and mtime goes by it. With no ETag or date,
// nothing that was cached for an earlier stream is believed.
FileStatus RemoteFiles::file_status(const std::string& url, const ObjectStatus& status) const {
  const Url parts(url);
  FileStatus result{.kind = status.kind, .mount = Digest().add(parts.scheme).add(parts.host).low()};
  if (status.kind != Kind::kFile) return result;
  result.size = status.size;
  result.modified = static_cast<int64_t>(Digest().add(status.size == 0 ? "" : status.etag).low() >> 2U);
  result.changed = status.etag.empty() ? fresh_since_.load() : 0;
  return result;
}

Digest RemoteFiles::version_of(const std::string& url, const FileStatus& status) const {
  return place_of(url).add(status.size).add(status.modified).add(status.changed);
}

ObjectCache::Object RemoteFiles::describe(const std::string& url, const ObjectStatus& status) const {
  return {place_of(url), version_of(url, file_status(url, status)), status.size, url};
}

std::optional<Sighting> RemoteFiles::recall(const BlockKey& key) {
  const std::lock_guard lock(mutex_);
  for (const Sightings* sightings : {&recent_, &older_}) {
    if (const auto found = sightings->find(key); found != sightings->end()) return found->second;
  }
  return std::nullopt;
}

void RemoteFiles::remember(const BlockKey& key, const Sighting& sighting) {
  std::call_once(reserved_, [&] {
    const auto bytes = static_cast<int64_t>(2 * most_recent_ * kBytesForASighting);
    share_ = budget_.try_reserve(bytes).value_or(Budget::Share());
  });
  const std::lock_guard lock(mutex_);
  if (recent_.size() >= most_recent_) older_ = std::exchange(recent_, {});
  recent_[key] = sighting;
}

ObjectStatus RemoteFiles::sight(const std::string& url, const OpenHint& hint, int64_t since, int64_t& fetched) {
  const BlockKey key{place_of(url), kObject};
  const auto serves = [&](const std::optional<Sighting>& seen) {
    if (!seen) return false;
    // A confirmation may share a request that was under way.
    if (hint.bytes < kPage && seen->answered >= since) return true;
    // A time to come is that of another host's clock.
    if (seen->asked >= since && seen->asked <= now()) return true;
    return hint.version != 0 && describe(url, seen->status).version.low() == hint.version;
  };
  const Turn turn(*this, key);
  std::optional<Sighting> seen = recall(key);
  if (serves(seen)) return seen->status;

  const Descriptor lock = disk_.lock(key.owner, -1, 1);
  const std::optional<Sighting> stored = disk_.sighting_of(key.owner);
  if (stored) seen = stored;
  if (!serves(seen)) {
    const int64_t asked = now();
    // Hearing that an object is unchanged saves nothing if its bytes must be fetched anyway.
    const bool is_known =
        seen && seen->status.kind == Kind::kFile &&
        (stored || hint.bytes < kPage || blocks_.contains(File::page_key(describe(url, seen->status).version, 0)));
    // With no ETag to ask by, one byte tells whether what is cached still holds.
    const bool has_date = is_known && seen->status.etag.ends_with(" GMT");
    seen = Sighting{ask(url, has_date ? 1 : hint.bytes, is_known ? &seen->status : nullptr, fetched), asked, now()};
    if (!seen->status.etag.empty() || stored) disk_.note(describe(url, seen->status), *seen);
  }
  remember(key, *seen);
  return seen->status;
}

ObjectStatus RemoteFiles::ask(const std::string& url, int64_t bytes, const ObjectStatus* known, int64_t& fetched) {
  const int64_t count = bytes < kPage ? 0 : ceil_div(std::min({bytes, kMostBytesAtOpening, prefetch_bytes()}), kPage);
  std::optional<NewPages> pages;
  const auto take = [&](const ObjectStatus& status, int64_t offset, std::span<const std::byte> part) {
    if (!pages) pages.emplace(blocks_, status.size, 0, count);
    scatter(pages->buffers, offset, part);
  };
  ObjectStatus status = store_.read(url, 0, std::max<int64_t>(1, count * kPage), take, known);
  if (!pages || status.kind != Kind::kFile || status.size == 0) return status;
  const ObjectCache::Object object = describe(url, status);
  if (!status.etag.empty()) disk_.write(object, 0, pages->buffers);
  fetched += kPage * std::ssize(pages->blocks);
  pages->publish(blocks_, object.version, 0);
  return status;
}

File::Origin RemoteFiles::open(const std::string& url, const OpenHint& hint, FileStatus& status) {
  int64_t fetched = 0;
  const bool is_bucket = is_bucket_url(url) && Url(url).key.empty();
  const ObjectStatus seen = is_bucket ? ObjectStatus{Kind::kFolder}
                                      : sight(url, {std::max(hint.bytes, kPage), hint.version}, fresh_since_, fetched);
  status = file_status(url, seen);
  const auto object = std::make_shared<RemoteObject>();
  object->cached = describe(url, seen);
  object->status = seen;
  object->fetched_at_opening = fetched;
  return {url, url, status.size, object->cached.version, nullptr, status.modified, status.mount, false, object};
}

bool RemoteFiles::has_marker(const std::string& url) {
  const int64_t asked = now();
  std::array<std::exception_ptr, kMarkers.size()> failures;
  std::array<bool, kMarkers.size()> forbidden{};
  std::atomic<bool> found = false;
  const auto marker = [&](size_t i) { return fmt::format("{}/{}", url, kMarkers.at(i)); };
  run_in_parallel(kMarkers.size(), kMarkers.size(), [&](int64_t i) {
    try {
      int64_t fetched = 0;
      if (sight(marker(i), {}, fresh_since_, fetched).kind == Kind::kFile) found = true;
    } catch (const Error& error) {
      forbidden.at(i) = error.code() == ErrorCode::kAccess;
      if (!forbidden.at(i)) failures.at(i) = std::current_exception();
    }
  });
  for (size_t i = 0; i < kMarkers.size(); ++i) {
    if (failures.at(i)) std::rethrow_exception(failures.at(i));
    // Beside a marker that may be read, one that is refused is absent from a bucket that may not be listed.
    if (found && forbidden.at(i)) remember({place_of(marker(i)), kObject}, {{}, asked});
  }
  return found;
}

bool RemoteFiles::has_children(const std::string& url) {
  bool found = false;
  try {
    store_.list(url, ObjectStore::Depth::kAll, [&](const ObjectStore::Listed&) { return !(found = true); });
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kAccess) throw;
  }
  return found;
}

FileStatus RemoteFiles::look_at(const std::string& url) {
  const FileStatus folder = file_status(url, {Kind::kFolder});
  const BlockKey key{place_of(url), kFolder};
  const int64_t asked = now();
  const std::optional<Sighting> seen = recall(key);
  const bool is_known = seen && seen->asked >= fresh_since_;
  if (is_known && seen->status.kind == Kind::kFolder) return folder;

  const bool may_be_folder = !is_known && std::ranges::count(kMarkers, url.substr(url.rfind('/') + 1)) == 0;
  const bool markers_first = may_be_folder && is_likely_a_folder(url);
  FileStatus status;
  std::exception_ptr refusal;
  bool is_folder = markers_first && has_marker(url);
  if (!is_folder) {
    try {
      open(url, {}, status);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kAccess || !may_be_folder) throw;
      refusal = std::current_exception();
    }
    if (status.kind == Kind::kFile || !may_be_folder) return status;
    is_folder = status.kind == Kind::kFolder || (!markers_first && has_marker(url)) ||
                (is_bucket_url(url) && has_children(url));
  }
  if (!is_folder && refusal) std::rethrow_exception(refusal);
  remember(key, {{is_folder ? Kind::kFolder : Kind::kAbsent}, asked});
  return is_folder ? folder : status;
}

void RemoteFiles::list(const std::string& folder, FunctionRef<void(std::string_view)> visit) {
  const int64_t asked = now();
  store_.list(folder, ObjectStore::Depth::kChildren, [&](const ObjectStore::Listed& listed) {
    if (listed.status.kind == Kind::kFolder) {
      remember({place_of(fmt::format("{}/{}", folder, listed.name)), kFolder}, {{Kind::kFolder}, asked});
    }
    visit(listed.name);
    return true;
  });
}

std::optional<uint64_t> RemoteFiles::version_of_folder(const std::string& folder) {
  if (!is_bucket_url(folder)) return std::nullopt;
  uint64_t sum = 0;
  try {
    store_.list(folder, ObjectStore::Depth::kAll, [&](const ObjectStore::Listed& listed) {
      sum += Digest().add(listed.name).add(listed.status.size).add(listed.status.etag).low();
      return true;
    });
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kAccess) throw;
    return std::nullopt;
  }
  return sum;
}

void RemoteFiles::confirm(const File& file) {
  int64_t fetched = 0;
  if (sight(file.real_path(), {.bytes = 1}, now(), fetched) != file.origin_.object->status) file.fail_changed();
}

void RemoteFiles::fill(const File& file, int64_t first, int64_t count, FunctionRef<ObjectCache::Pages()> room) {
  const RemoteObject& object = *file.origin_.object;
  const auto bytes_of = [&](int64_t start, int64_t pages) {
    return std::min(pages * kPage, file.size() - (first + start) * kPage);
  };
  const Descriptor lock = disk_.lock(object.cached.place, first, count);
  const std::vector<bool> found = disk_.read(object.cached, first, count, room);
  for (int64_t i = 0; i < count; ++i) bytes_from_disk_ += found[i] ? bytes_of(i, 1) : 0;
  const auto fetch = [&](int64_t start, int64_t pages) {
    const auto take = [&](const ObjectStatus& status, int64_t at, std::span<const std::byte> bytes) {
      if (status != object.status) file.fail_changed();
      scatter(room(), at - first * kPage, bytes);
    };
    if (store_.read(file.real_path(), (first + start) * kPage, bytes_of(start, pages), take) != object.status) {
      file.fail_changed();
    }
    const int64_t kept = std::min(pages, std::ssize(room()) - start);
    if (kept > 0 && !object.status.etag.empty()) disk_.write(object.cached, first + start, room().subspan(start, kept));
  };
  for_each_run(
      count, [&](int64_t i) { return !found[i]; }, fetch);
}

void RemoteFiles::load_run(const File& file, int64_t first, int64_t count) {
  // While a request is under way, its memory still holds decoded chunks.
  std::optional<NewPages> pages;
  const auto room = [&] {
    if (!pages) pages.emplace(blocks_, file.size(), first, count);
    return ObjectCache::Pages(pages->buffers);
  };
  // What may find no room is not asked for.
  if (count * kPage > prefetch_bytes() / 2) count = std::ssize(room());
  if (count == 0) return;
  file.table_.watchdog().watch(file.name(), [&] { fill(file, first, count, room); });
  if (pages) pages->publish(blocks_, file.version(), first);
}

void RemoteFiles::load_pages(const File& file, int64_t first, int64_t count) {
  count = std::min(count, ceil_div(file.size(), kPage) - first);
  std::vector<std::pair<int64_t, int64_t>> runs;
  for_each_run(
      count, [&](int64_t i) { return !blocks_.contains(file.page_key(first + i)); },
      [&](int64_t start, int64_t length) {
        for (int64_t done = 0; done < length; done += kPagesInRequest) {
          runs.emplace_back(first + start + done, std::min(kPagesInRequest, length - done));
        }
      });
  run_in_parallel(std::ssize(runs), kRequestsAtOnce, [&](int64_t i) { load_run(file, runs[i].first, runs[i].second); });
}

void RemoteFiles::read(const File& file, int64_t offset, std::span<std::byte> out) {
  RemoteObject& object = *file.origin_.object;
  while (!out.empty()) {
    const int64_t page = offset / kPage;
    const std::span<std::byte> part = out.first(std::min(std::ssize(out), kPage - offset % kPage));
    if (!file.read_from_pages(offset, part)) {
      const int64_t needed = ceil_div(offset + std::ssize(out), kPage) - page;
      const int64_t guessed = page == object.next_page ? 4 * object.run : 1;
      const int64_t count = std::clamp<int64_t>(std::max(needed, guessed), 1, ceil_div(prefetch_bytes() / 2, kPage));
      object.next_page = page + count;
      object.run = count;
      load_pages(file, page, count);
      if (!file.read_from_pages(offset, part)) {
        // The cache has no room.
        std::vector<std::byte> own(std::min(kPage, file.size() - page * kPage));
        const std::span<std::byte> buffer(own);
        file.table_.watchdog().watch(file.name(),
                                     [&] { fill(file, page, 1, [&] { return ObjectCache::Pages(&buffer, 1); }); });
        std::memcpy(part.data(), own.data() + offset % kPage, part.size());
      }
    }
    offset += std::ssize(part);
    out = out.subspan(part.size());
  }
}

}  // namespace patchfeed
