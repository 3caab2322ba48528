#include "store/file_store.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <mutex>
#include <vector>

#include "base/digest.h"
#include "base/error.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_with(int number, const std::string& name, std::string_view action) {
  constexpr std::array kTransient{EIO, EAGAIN, ETIMEDOUT, ESTALE, ENOTCONN, ECONNRESET, EHOSTDOWN, ENETUNREACH, EINTR};
  const std::string fault = fmt::format("{}: cannot {}: {}", name, action, errno_text(number));
  if (std::ranges::count(kTransient, number) > 0) throw TransientError(fault + "; check the disk or mount");
  if (number == EMFILE || number == ENFILE) fail(ErrorCode::kResources, "{}; raise the limit with ulimit -n", fault);
  fail(number == EACCES ? ErrorCode::kAccess : ErrorCode::kData, "{}; check the path and its permissions", fault);
}

int64_t nanoseconds(const statx_timestamp& time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

// Of `path` in `folder`, or of that descriptor itself if the path is empty.
FileStatus status_of(int folder, const std::string& path, const std::string& name) {
  // After a read, NFS and FUSE would ask their server for the atime. The rest they answer from their cache.
  constexpr unsigned kWanted = STATX_BASIC_STATS & ~(STATX_ATIME | STATX_BLOCKS);
  struct statx status {};
  if (statx(folder, path.c_str(), folder == AT_FDCWD ? AT_NO_AUTOMOUNT : AT_EMPTY_PATH, kWanted, &status) != 0) {
    if (errno == ENOENT || errno == ENOTDIR) return {};
    fail_with(errno, name, "open");
  }
  using Kind = FileStatus::Kind;
  const std::array<uint64_t, 4> attributes{status.stx_mode, status.stx_uid, status.stx_gid, status.stx_nlink};
  const Kind other = S_ISDIR(status.stx_mode) ? Kind::kFolder : Kind::kOther;
  return {.kind = S_ISREG(status.stx_mode) ? Kind::kFile : other,
          .size = static_cast<int64_t>(status.stx_size),
          .modified = nanoseconds(status.stx_mtime),
          .changed = nanoseconds(status.stx_ctime),
          .attributes = Digest().add(std::as_bytes(std::span(attributes))).low(),
          .mount = makedev(status.stx_dev_major, status.stx_dev_minor)};
}

// Any other type may have a server behind it: NFS, Lustre, FUSE and so on.
bool is_local_type(uint32_t type) {
  constexpr uint32_t kZfs = 0x2fc12fc1;
  constexpr uint32_t kBcachefs = 0xca451a4e;
  constexpr std::array<uint32_t, 11> kLocal{
      EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC, RAMFS_MAGIC, OVERLAYFS_SUPER_MAGIC,
      F2FS_SUPER_MAGIC, SQUASHFS_MAGIC,  MSDOS_SUPER_MAGIC, kZfs,        kBcachefs};
  return std::ranges::count(kLocal, type) > 0;
}

class FileHandle final : public Store::Handle {
 public:
  FileHandle(Descriptor descriptor, std::string name) : descriptor_(std::move(descriptor)), name_(std::move(name)) {
    // The kernel's guesses read several times what a patch needs, and the fetcher knows what comes next.
    posix_fadvise(descriptor_.get(), 0, 0, POSIX_FADV_RANDOM);
  }

  [[nodiscard]] FileStatus status() const override { return status_of(descriptor_.get(), "", name_); }

  [[nodiscard]] int64_t read(int64_t offset, std::span<const std::span<std::byte>> buffers) const override {
    int64_t at_once = 0;
    if (buffers.size() > 1) {
      std::vector<iovec> parts;
      parts.reserve(buffers.size());
      for (const std::span<std::byte> buffer : buffers) parts.push_back({buffer.data(), buffer.size()});
      at_once = std::max<int64_t>(0, preadv(descriptor_.get(), parts.data(), static_cast<int>(parts.size()), offset));
    }
    // Whatever that call left is read buffer by buffer, which also meets its error.
    int64_t done = 0;
    for (const std::span<std::byte> buffer : buffers) {
      const int64_t have = std::clamp<int64_t>(at_once - done, 0, std::ssize(buffer));
      const int64_t count = read_fully(descriptor_.get(), offset + done + have, buffer.subspan(have));
      if (count < 0) fail_with(errno, name_, fmt::format("read at offset {}", offset + done));
      done += have + count;
      if (have + count < std::ssize(buffer)) break;
    }
    return done;
  }

  [[nodiscard]] const Descriptor* descriptor() const override { return &descriptor_; }

 private:
  Descriptor descriptor_;
  std::string name_;
};

class FileStore final : public Store {
 public:
  explicit FileStore(const Roots& roots) : roots_(roots) {}

  [[nodiscard]] std::string resolve(const std::string& path) const override { return roots_.resolve(path); }

  [[nodiscard]] bool is_link(const std::string& path) const override {
    std::error_code absent;
    return fs::is_symlink(path, absent);
  }

  [[nodiscard]] FileStatus stat(const std::string& path) const override {
    FileStatus status = status_of(AT_FDCWD, path, path);
    if (status.kind != FileStatus::Kind::kAbsent) status.is_local = is_local(path, status.mount);
    return status;
  }

  void list(const std::string& folder, FunctionRef<void(std::string_view)> visit) const override {
    std::error_code error;
    for (fs::directory_iterator item(folder, error); !error && item != fs::directory_iterator();
         item.increment(error)) {
      visit(item->path().filename().native());
    }
    if (error) fail_with(error.value(), folder, "list the folder");
  }

  [[nodiscard]] std::unique_ptr<Handle> open(const std::string& path, const std::string& name) const override {
    // O_NONBLOCK: a FIFO put in the file's place must not hang us.
    Descriptor opened(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (!opened && errno == ENOENT) return nullptr;
    if (!opened) fail_with(errno, name, "open");
    return make_file_handle(std::move(opened), name);
  }

 private:
  // On a network statfs is a round trip, so its answer is kept; but not for long, since device numbers are reused.
  [[nodiscard]] bool is_local(const std::string& path, uint64_t mount) const {
    constexpr int64_t kKeepMilliseconds = 2000;
    std::unique_lock lock(mutex_);
    if (coarse_milliseconds() >= forget_at_) {
      local_mounts_.clear();
      forget_at_ = coarse_milliseconds() + kKeepMilliseconds;
    }
    if (const auto known = local_mounts_.find(mount); known != local_mounts_.end()) return known->second;
    lock.unlock();
    struct statfs system {};
    if (statfs(path.c_str(), &system) != 0) return false;
    lock.lock();
    return local_mounts_[mount] = is_local_type(static_cast<uint32_t>(system.f_type));
  }

  const Roots& roots_;
  mutable std::mutex mutex_;
  mutable std::map<uint64_t, bool> local_mounts_;
  mutable int64_t forget_at_ = 0;
};

}  // namespace

std::unique_ptr<Store> make_file_store(const Roots& roots) { return std::make_unique<FileStore>(roots); }

std::unique_ptr<Store::Handle> make_file_handle(Descriptor descriptor, const std::string& name) {
  return std::make_unique<FileHandle>(std::move(descriptor), name);
}

}  // namespace patchfeed
