#include "store/memory_store.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

#include "base/digest.h"

namespace patchfeed {

class MemoryStore::OpenFile final : public Handle {
 public:
  OpenFile(const MemoryStore& store, std::string path, Content content)
      : store_(store), path_(std::move(path)), content_(std::move(content)) {}

  // A put() shows as a write in place would.
  [[nodiscard]] FileStatus status() const override {
    const std::lock_guard lock(store_.mutex_);
    const auto found = store_.files_.find(path_);
    return found == store_.files_.end() ? content_.status : found->second.status;
  }

  [[nodiscard]] int64_t read(int64_t offset, std::span<const std::span<std::byte>> buffers) const override {
    store_.begin(Call::kRead, path_);
    int64_t at = offset;
    for (const std::span<std::byte> buffer : buffers) {
      const int64_t count = std::clamp<int64_t>(content_.status.size - at, 0, std::ssize(buffer));
      if (count > 0) std::memcpy(buffer.data(), content_.bytes->data() + at, count);
      at += count;
    }
    return at - offset;
  }

 private:
  const MemoryStore& store_;
  std::string path_;
  Content content_;
};

void MemoryStore::put(const std::string& path, std::string bytes) {
  const std::lock_guard lock(mutex_);
  const FileStatus status{.kind = FileStatus::Kind::kFile,
                          .size = std::ssize(bytes),
                          .modified = ++clock_,
                          .mount = Digest().add(path.substr(0, path.find('/', 1))).low()};
  files_[path] = {std::make_shared<const std::string>(std::move(bytes)), status};
}

void MemoryStore::remove(const std::string& path) {
  const std::lock_guard lock(mutex_);
  files_.erase(path);
}

void MemoryStore::intercept(Interceptor interceptor) {
  const std::lock_guard lock(mutex_);
  interceptor_ = std::move(interceptor);
}

void MemoryStore::begin(Call call, const std::string& path) const {
  std::unique_lock lock(mutex_);
  const Interceptor interceptor = interceptor_;
  lock.unlock();
  if (interceptor) interceptor(call, path);
}

std::string MemoryStore::resolve(const std::string& path) const {
  return (std::filesystem::path(path) / "").lexically_normal().parent_path();
}

FileStatus MemoryStore::stat(const std::string& path) const {
  begin(Call::kStat, path);
  const std::lock_guard lock(mutex_);
  if (const auto found = files_.find(path); found != files_.end()) return found->second.status;
  const auto inside = files_.lower_bound(path + "/");
  if (inside == files_.end() || !inside->first.starts_with(path + "/")) return {};
  return {.kind = FileStatus::Kind::kFolder, .mount = inside->second.status.mount};
}

void MemoryStore::list(const std::string& folder, FunctionRef<void(std::string_view)> visit) const {
  begin(Call::kList, folder);
  const std::string prefix = folder + "/";
  std::set<std::string> names;
  {
    const std::lock_guard lock(mutex_);
    for (auto file = files_.lower_bound(prefix); file != files_.end() && file->first.starts_with(prefix); ++file) {
      names.insert(file->first.substr(prefix.size(), file->first.find('/', prefix.size()) - prefix.size()));
    }
  }
  for (const std::string& name : names) visit(name);
}

std::unique_ptr<Store::Handle> MemoryStore::open(const std::string& path, const std::string& /*name*/) const {
  begin(Call::kOpen, path);
  const std::lock_guard lock(mutex_);
  const auto found = files_.find(path);
  return found == files_.end() ? nullptr : std::make_unique<OpenFile>(*this, path, found->second);
}

}  // namespace patchfeed
