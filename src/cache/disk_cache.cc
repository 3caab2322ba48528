#include "cache/disk_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <thread>

#include "base/box.h"
#include "base/error.h"
#include "base/pending_file.h"
#include "base/text.h"
#include "cache/disk_copy.h"
#include "cache/huge_pages.h"
#include "cache/orphan_sweeper.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

// Spill files are sparse, but file systems limit even their apparent size.
constexpr int64_t kMaxSpillSize = 1024 * kGiB;
constexpr int64_t kMaxUnsharedSpills = 32;

// The disk under an entry failed, as opposed to the data that it derives from.
struct DiskFault {
  int number;
};

int64_t size_of_file(const Descriptor& descriptor) {
  struct stat status {};
  return fstat(descriptor.get(), &status) == 0 ? status.st_size : -1;
}

// The page cache makes its pages as large as the write that first touches them, and only huge ones are worth mapping
// for one read. So zeros go ahead of the data. If that fails, so will the data's own write.
void make_huge_page(int descriptor, int64_t offset) {
  static const std::array<std::byte, 8 * kKiB> kZeros{};
  std::array<iovec, kHugePage / kZeros.size()> parts;
  parts.fill({const_cast<std::byte*>(kZeros.data()), kZeros.size()});
  [[maybe_unused]] const ssize_t written = pwritev(descriptor, parts.data(), parts.size(), offset);
}

enum class Fate { kKept, kTemporary };

void write_entry(const DiskCache::Recipe& recipe, int descriptor, int64_t base, Fate fate, Heartbeat heartbeat) {
  int64_t untouched = round_up(base, kHugePage);
  int64_t unsent = base;
  const auto write = [&](int64_t offset, std::span<const std::byte> bytes) {
    if (offset + std::ssize(bytes) > recipe.size) {
      fail(ErrorCode::kInternal, "{}: its cache entry outgrew its size", recipe.source);
    }
    const int64_t end = base + offset + std::ssize(bytes);
    const int64_t passed = (base + offset) / kHugePage * kHugePage;
    // A kept entry is flushed before its first use. The disk starts on that while the rest is unpacked.
    if (fate == Fate::kKept && passed > unsent) {
      sync_file_range(descriptor, unsent, passed - unsent, SYNC_FILE_RANGE_WRITE);
      unsent = passed;
    }
    untouched = std::max(untouched, passed);
    for (; untouched < end && untouched + kHugePage <= base + recipe.size; untouched += kHugePage) {
      make_huge_page(descriptor, untouched);
    }
    if (!write_fully(descriptor, base + offset, bytes)) throw DiskFault{errno};
  };
  recipe.build(write, heartbeat);
}

// Spares other threads and daemons from building the same entry. Only an economy: it may fail.
Descriptor lock_entry(const std::string& folder, const Digest& key, Heartbeat heartbeat) {
  Descriptor lock(open((folder + "/.lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  struct flock range {};
  range.l_type = F_WRLCK;
  range.l_start = static_cast<off_t>(key.low() >> 34U);
  range.l_len = 1;
  while (lock && fcntl(lock.get(), F_OFD_SETLK, &range) != 0 && (errno == EAGAIN || errno == EACCES)) {
    heartbeat();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return lock;
}

}  // namespace

// An unnamed file. The first few hold one entry each, since not every file system takes back a part of a file. Further
// ones are shared, so that thousands of entries need few descriptors.
struct DiskCache::Spill {
  Descriptor descriptor;
  std::shared_ptr<const void> counted;
  int64_t end = 0;
};

DiskCache::DiskCache(FileTable& files, const std::string& folder, int64_t quota)
    : files_(files),
      folder_(folder_for(folder) + "/v1", quota),
      copies_(std::make_unique<DiskCopies>()),
      sweeper_(std::make_unique<OrphanSweeper>(files, folder_)) {}

DiskCache::~DiskCache() = default;

std::string DiskCache::default_folder() {
  if (const std::string base = environment("XDG_CACHE_HOME"); !base.empty()) return base + "/patchfeed";
  if (const std::string home = environment("HOME"); access(home.c_str(), W_OK) == 0) return home + "/.cache/patchfeed";
  // Anyone can create names here, so trust only a folder of our own.
  std::string folder = fmt::format("{}/patchfeed-cache-{}", temporary_folder(), geteuid());
  struct stat status {};
  const bool ours = make_private_folder(folder) && lstat(folder.c_str(), &status) == 0 && status.st_uid == geteuid();
  return ours ? folder : "/dev/null";
}

std::shared_ptr<DiskCopy> DiskCache::copy(Recipe recipe, Budget& budget) {
  return copies_->share(*this, budget, std::move(recipe));
}

bool DiskCache::copies_fit() const { return copies_->bytes() <= static_cast<double>(quota()); }

void DiskCache::remove_orphans(uint64_t remote_mount) {
  if (quota() > 0) sweeper_->start(remote_mount);
}

Descriptor DiskCache::open_entry(const Recipe& recipe) const {
  Descriptor descriptor(open(folder_.path_of(entry_name(recipe)).c_str(), O_RDONLY | O_CLOEXEC));
  if (!descriptor || size_of_file(descriptor) != recipe.size) return {};
  futimens(descriptor.get(), nullptr);  // eviction goes by mtime
  return descriptor;
}

Descriptor DiskCache::open_or_build(const Recipe& recipe, Heartbeat heartbeat) {
  if (Descriptor descriptor = open_entry(recipe)) return descriptor;
  if (quota() == 0 || !make_private_folder(folder_.path())) return {};
  const Descriptor lock = lock_entry(folder_.path(), recipe.key, heartbeat);
  if (Descriptor descriptor = open_entry(recipe)) return descriptor;
  return build(recipe, heartbeat);
}

Descriptor DiskCache::build(const Recipe& recipe, Heartbeat heartbeat) {
  PendingFile pending(folder_.path_of(entry_name(recipe)), 0600);
  if (!pending) return {};
  const CacheFolder::Claim claim = folder_.claim(recipe.size, CacheFolder::Need::kRequired);
  if (!claim) return {};
  try {
    write_entry(recipe, pending.descriptor(), 0, Fate::kKept, heartbeat);
  } catch (const DiskFault&) {
    return {};
  }
  CacheFolder::label(pending.descriptor(), recipe.source, recipe.remote_mount);
  return pending.publish();
}

Extent DiskCache::spill(const Recipe& recipe, Heartbeat heartbeat) {
  std::vector<std::string> faults;
  // The cache's disk comes first, since the temporary folder is often in RAM.
  for (const std::string& folder : {fs::path(folder_.path()).parent_path().string(), temporary_folder()}) {
    std::shared_ptr<Spill> spill;
    int64_t base = 0;
    const int64_t length = round_up(recipe.size + 1, page_size());
    {
      const std::lock_guard lock(mutex_);
      spill = spills_[folder].lock();
      if (!spill || spill_count_.use_count() <= kMaxUnsharedSpills || spill->end + length > kMaxSpillSize) {
        make_private_folder(folder);
        spill = std::make_shared<Spill>(Spill{open_unnamed_file(folder), spill_count_});
        if (!spill->descriptor && (errno == EMFILE || errno == ENFILE)) {
          fail(ErrorCode::kResources, "{}: cannot be unpacked: {}; raise the limit with ulimit -n", recipe.source,
               errno_text());
        }
        if (!spill->descriptor) {
          faults.push_back(folder + ": " + errno_text());
          continue;
        }
        spills_[folder] = spill;
      }
      base = std::exchange(spill->end, spill->end + length);
    }
    const CacheFolder::Claim charge = folder_.charge(recipe.size);
    const std::shared_ptr<Spill> range(spill.get(), [spill, charge, base, length](Spill* owner) {
      fallocate(owner->descriptor.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, base, length);
    });
    try {
      const int64_t size = recipe.size;
      write_entry(recipe, spill->descriptor.get(), base, Fate::kTemporary, heartbeat);
      const auto reopen = [range] { return Descriptor(fcntl(range->descriptor.get(), F_DUPFD_CLOEXEC, 0)); };
      static std::atomic<int64_t> serial = 0;
      const Digest version = Digest().add(recipe.key).add(++serial);
      return {files_.adopt({recipe.source + " (in a temporary file)", "", base + size, version, reopen}), base, size};
    } catch (const DiskFault& fault) {
      faults.push_back(folder + ": " + errno_text(fault.number));
    }
  }
  fail(ErrorCode::kResources, "{}: needs {} ({} bytes) of disk space ({}); free some, or give another --cache-dir",
       recipe.source, bytes_text(recipe.size), recipe.size, list_text(faults));
}

}  // namespace patchfeed
