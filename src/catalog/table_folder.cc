#include "catalog/table_folder.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLabel = "user.patchfeed.source";
constexpr size_t kStemLength = 48;
constexpr int64_t kSecond = 1'000'000'000;

std::string prefix_of(const Digest& family) { return fmt::format("{:016x}", family.low()); }

}  // namespace

TableFolder::TableFolder(Storage& storage)
    : path_(fs::path(storage.disk_cache.folder().path()).parent_path() / "tables-v1") {}

std::string TableFolder::name_of(const Digest& family, const Digest& key, std::string_view kind) {
  return fmt::format("{}{}.{}", prefix_of(family), key.hex(), kind);
}

bool TableFolder::is_of_family(const std::string& name, const Digest& family) {
  return name.starts_with(prefix_of(family));
}

std::vector<TableFolder::Item> TableFolder::list() const {
  std::vector<Item> items;
  std::error_code error;
  for (fs::directory_iterator entry(path_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    struct stat status {};
    if (name.find_first_not_of("0123456789abcdef") != kStemLength || name[kStemLength] != '.') continue;
    if (lstat(entry->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    items.push_back(
        {name, name.substr(kStemLength + 1), status.st_size, status.st_mtim.tv_sec * kSecond + status.st_mtim.tv_nsec});
  }
  std::ranges::sort(items, std::greater(), &Item::last_used);
  return items;
}

bool TableFolder::remove(const Item& item) const { return unlink(path_of(item.name).c_str()) == 0 || errno == ENOENT; }

void TableFolder::trim() const {
  constexpr int64_t kHour = 3600 * kSecond;
  const int64_t now = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  int64_t bytes = 0;
  int64_t files = 0;
  for (const Item& item : list()) {
    const int64_t idle = now - item.last_used;
    const bool too_large = bytes + item.size > kMaxBytes && idle > kHour;
    if ((too_large || files == kMaxFiles || idle > kMaxIdleDays * 24 * kHour) && remove(item)) continue;
    bytes += item.size;
    ++files;
  }
}

void TableFolder::label(int descriptor, const std::string& source) {
  fsetxattr(descriptor, kLabel, source.data(), source.size(), 0);
}

std::string TableFolder::label_of(const Item& item) const {
  std::string text(4 * kKiB, '\0');
  text.resize(std::max<ssize_t>(0, getxattr(path_of(item.name).c_str(), kLabel, text.data(), text.size())));
  return text;
}

}  // namespace patchfeed
