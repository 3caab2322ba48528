#include "cache/file_table.h"

#include <sys/resource.h>

#include <algorithm>

#include "base/error.h"
#include "base/mistyped_url.h"
#include "base/parallel.h"
#include "base/url.h"
#include "cache/look_recorder.h"
#include "cache/remote_files.h"
#include "cache/stamp.h"

namespace patchfeed {

FileTable::FileTable(const Store& store, Budget& budget, BlockCache& blocks, std::string versions_folder,
                     int max_handles)
    : store_(store),
      blocks_(blocks),
      versions_(std::move(versions_folder)),
      max_handles_(max_handles),
      threads_(budget, blocks) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (max_handles == 0) max_handles_ = std::clamp<rlim_t>(limit.rlim_cur / 3, 4, 16384);
}

FileStatus FileTable::stat(const std::string& real_path) {
  FileStatus status;
  watchdog_.watch(real_path, [&] { retry_transient([&] { status = store_.stat(real_path); }); });
  return status;
}

FileTable::Entry FileTable::look_at_url(const std::string& url, FunctionRef<void(Entry&)> ask) {
  Entry entry{.real_path = store_.resolve(url)};
  watchdog_.watch(entry.real_path, [&] { ask(entry); });
  LookRecorder::note(without_secrets(url), entry.real_path, entry.status, false);
  return entry;
}

FileTable::Entry FileTable::look_at(const std::string& path) {
  if (is_url(path)) return look_at_url(path, [&](Entry& entry) { entry.status = remote_->look_at(entry.real_path); });
  Entry entry;
  watchdog_.watch(path, [&] {
    entry.real_path = store_.resolve(path);
    retry_transient([&] { entry.status = store_.stat(entry.real_path); });
    entry.is_dangling_link = entry.is_absent() && store_.is_link(path);
  });
  LookRecorder::note(path, entry.real_path, entry.status, entry.is_dangling_link);
  return entry;
}

void FileTable::list(const std::string& folder, FunctionRef<void(std::string_view)> visit) {
  // A listing that failed halfway is not repeated, since its names have been handed on.
  bool begun = false;
  uint64_t sum = 0;
  const std::string real_path = is_url(folder) ? store_.resolve(folder) : look_at(folder).real_path;
  const auto take = [&](std::string_view name) {
    begun = true;
    sum += LookRecorder::hash_of(name);
    visit(name);
  };
  retry_transient([&] {
    try {
      is_url(folder) ? remote_->list(real_path, take) : store_.list(real_path, take);
    } catch (const TransientError& error) {
      if (begun) throw Error(error.code(), error.what());
      throw;
    }
  });
  LookRecorder::note_listing(folder, sum);
}

std::shared_ptr<const File> FileTable::open(const std::string& path) {
  if (auto file = open_if_present(path)) return file;
  refuse_mistyped_url(path);
  fail(ErrorCode::kData, "{}: no such file; check the path", without_secrets(path));
}

std::shared_ptr<const File> FileTable::open_if_present(const std::string& path, const OpenHint& hint) {
  if (is_url(path)) {
    File::Origin origin;
    const Entry entry = look_at_url(path, [&](Entry& it) { origin = remote_->open(it.real_path, hint, it.status); });
    if (entry.is_absent()) return nullptr;
    if (entry.is_folder()) fail(ErrorCode::kData, "{}: a folder or a web page; name a file", entry.real_path);
    StampRecorder::note(entry.status);
    return adopt(std::move(origin));
  }
  const Entry entry = look_at(path);
  const FileStatus& status = entry.status;
  if (entry.is_dangling_link) {
    fail(ErrorCode::kData, "{}: a dangling link to {}; restore the target or remove the link", path, entry.real_path);
  }
  if (entry.is_absent()) return nullptr;
  if (status.kind != FileStatus::Kind::kFile) fail(ErrorCode::kData, "{}: not a regular file; name a file", path);
  StampRecorder::note(status);
  return adopt(
      {path, entry.real_path, status.size, version_of(entry), nullptr, status.modified, status.mount, status.is_local});
}

void FileTable::look_ahead(std::span<const std::string> paths, const OpenHint& hint) {
  if (std::ranges::none_of(paths, is_url) || NonBlocking::active()) return;
  try {
    run_in_parallel(std::ssize(paths), RemoteFiles::kRequestsAtOnce, [&](int64_t i) {
      FileStatus status;
      if (!is_url(paths[i])) return;
      const std::string url = store_.resolve(paths[i]);
      const bool is_folder = url.ends_with(".zarr") || url.ends_with(".n5");
      watchdog_.watch(url, [&] { is_folder ? (void)remote_->look_at(url) : (void)remote_->open(url, hint, status); });
    });
  } catch (const Error&) {
    return;
  }
}

void FileTable::confirm(const File& file) {
  if (file.is_object()) return watchdog_.watch(file.name(), [&] { remote_->confirm(file); });
  if (!file.has_our_content(stat(file.real_path()))) file.fail_changed();
}

std::optional<uint64_t> FileTable::version_of_bucket_folder(const std::string& folder) {
  return is_url(folder) ? remote_->version_of_folder(store_.resolve(folder)) : std::nullopt;
}

Digest FileTable::version_of(const Entry& entry) {
  if (is_url(entry.real_path)) return remote_->version_of(entry.real_path, entry.status);
  return versions_.version_of(entry.real_path, entry.status);
}

std::shared_ptr<const File> FileTable::find(uint64_t version) {
  const std::lock_guard lock(mutex_);
  const auto found = by_version_.find(version);
  return found == by_version_.end() ? nullptr : found->second.lock();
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

// Closing a remote file can hang like any other call, and whoever drops it last may be a worker.
std::shared_ptr<const Store::Handle> FileTable::share(std::unique_ptr<Store::Handle> handle, const File& file) {
  if (file.is_local()) return handle;
  return {handle.release(), [this, mount = file.mount()](const Store::Handle* closed) {
            threads_.post(mount, 0, [closed] { delete closed; });
          }};
}

void FileTable::count_handle(const File& file) {
  std::vector<std::shared_ptr<const File>> visited;  // outlives the lock, as above
  const std::lock_guard lock(mutex_);
  with_handle_.push_back(file.weak_from_this());
  while (with_handle_.size() > max_handles_) {
    const auto& oldest = visited.emplace_back(with_handle_.front().lock());
    with_handle_.pop_front();
    if (!oldest) continue;
    if (visited.size() <= max_handles_ && oldest->recently_used_.exchange(false)) {
      with_handle_.push_back(oldest);
    } else {
      oldest->close();
    }
  }
}

void FileTable::forget(const File& file) {
  if (file.ever_mapped_) {
    for (int64_t i = 0; i * File::kWindowStep < file.size(); ++i) blocks_.erase({file.version(), i});
  }
  const std::lock_guard lock(mutex_);
  // A dead file's place in the queue keeps its memory, and a Zarr array goes through files by the thousand.
  if (++forgotten_ > 64 + with_handle_.size() / 4) {
    std::erase_if(with_handle_, [](const auto& entry) { return entry.expired(); });
    forgotten_ = 0;
  }
  const auto found = by_version_.find(file.version().low());
  if (found != by_version_.end() && found->second.expired()) by_version_.erase(found);
}

}  // namespace patchfeed
