#include "cache/chunk_store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "base/box.h"
#include "base/error.h"
#include "base/text.h"
#include "cache/work_buffer.h"

namespace patchfeed {
namespace {

constexpr int64_t kLayoutVersion = 1;
constexpr int64_t kMaxChunksInPack = 512;
constexpr int64_t kMaxPackBytes = 128 * kMiB;
constexpr int64_t kTouchEveryMilliseconds = 5000;
// How long writing rests after the quota or the disk refused a chunk.
constexpr int64_t kPauseMilliseconds = 1000;

struct Row {
  uint64_t slot = 0;  // counted from 1
  uint64_t source = 0;
  uint64_t checksum = 0;
};

int64_t chunks_in_pack(const ChunkStore::Array& array) {
  return std::clamp<int64_t>(std::min(kMaxPackBytes / array.chunk_bytes, array.chunk_count), 1, kMaxChunksInPack);
}

BlockKey pack_key(const ChunkStore::Array& array, int64_t index) { return {array.key, index / chunks_in_pack(array)}; }

// Hashed in pieces, so that checking a chunk of any size takes one small buffer.
uint64_t checksum_of(const Digest& seed, int64_t size,
                     FunctionRef<std::span<const std::byte>(int64_t, int64_t)> piece) {
  Digest digest = seed;
  for (int64_t at = 0; at < size; at += File::kMaxSpan) digest.add(piece(at, std::min(File::kMaxSpan, size - at)));
  return digest.low();
}

template <typename T>
bool read_value(int descriptor, int64_t offset, T& value) {
  return read_fully(descriptor, offset, std::as_writable_bytes(std::span(&value, 1))) == sizeof value;
}

template <typename T>
bool write_value(int descriptor, int64_t offset, const T& value) {
  return write_fully(descriptor, offset, std::as_bytes(std::span(&value, 1)));
}

// Tells a pack from a later one of the same name, whose slots hold other chunks. 0 on failure.
int64_t nonce_of(const Descriptor& descriptor) {
  int64_t nonce = 0;
  return descriptor && read_value(descriptor.get(), 0, nonce) ? nonce : 0;
}

Descriptor open_existing(const std::string& path) {
  Descriptor descriptor(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
  // A read-only cache still serves what it holds.
  if (!descriptor && errno != ENOENT) descriptor = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
  return descriptor;
}

// Excludes other daemons for a few system calls. It gives up rather than wait for one that was stopped.
class FileLock {
 public:
  explicit FileLock(int descriptor) {
    for (int attempt = 0; attempt < 1000; ++attempt) {
      if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) descriptor_ = descriptor;
      if (descriptor_ >= 0 || errno != EWOULDBLOCK) return;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() {
    if (descriptor_ >= 0) flock(descriptor_, LOCK_UN);
  }
  explicit operator bool() const { return descriptor_ >= 0; }

 private:
  int descriptor_ = -1;
};

}  // namespace

// Its methods throw Error once the file is gone or damaged.
class ChunkStore::Pack {
 public:
  Pack(const Array& array, const Digest& identity, FileTable& files, const std::string& path, int64_t nonce)
      : identity_(identity), chunk_bytes_(array.chunk_bytes), verified_(chunks_in_pack(array)) {
    const auto reopen = [path, nonce] {
      Descriptor again = open_existing(path);
      if (nonce_of(again) != nonce) fail(ErrorCode::kData, "{}: left the cache while it was read; try again", path);
      return again;
    };
    file_ = files.adopt({path, "", offset_of(max_slot() + 1), Digest(identity).add(nonce), reopen});
  }

  static int64_t header_bytes(int64_t chunks) { return round_up(row_offset(chunks), 64); }
  [[nodiscard]] int64_t slot_bytes() const { return round_up(chunk_bytes_, 64); }
  [[nodiscard]] int64_t memory() const { return 1280 + 8 * std::ssize(verified_); }
  [[nodiscard]] const std::shared_ptr<const File>& file() const { return file_; }

  std::optional<Extent> find_verified(int64_t index, const Digest& source) {
    const uint64_t known = verified_[place_of(index)].load(std::memory_order_acquire);
    if ((known & kSlotMask) == 0 || ((known ^ source.low()) & ~kSlotMask) != 0) return std::nullopt;
    // Also makes sure that the file can still be read before any of it is handed out.
    const auto descriptor = file_->descriptor();
    if (const int64_t now = coarse_milliseconds(); now >= next_touch_.load(std::memory_order_relaxed)) {
      next_touch_ = now + kTouchEveryMilliseconds;
      checked_size(*descriptor);
      futimens(descriptor->get(), nullptr);  // eviction goes by mtime
    }
    return Extent{file_, offset_of(static_cast<int64_t>(known & kSlotMask)), chunk_bytes_};
  }

  std::optional<Extent> verify(int64_t index, const Digest& source, BlockCache& blocks) {
    Row row;
    const auto descriptor = file_->descriptor();
    if (!read_value(descriptor->get(), row_offset(place_of(index)), row) || row.source != source.low() ||
        row.slot == 0 || row.slot > static_cast<uint64_t>(max_slot())) {
      return std::nullopt;
    }
    const int64_t offset = offset_of(static_cast<int64_t>(row.slot));
    if (offset + chunk_bytes_ > checked_size(*descriptor)) return std::nullopt;
    const WorkBuffer buffer(blocks, std::min(File::kMaxSpan, chunk_bytes_));
    file_->will_need(offset, chunk_bytes_);
    const uint64_t checksum = checksum_of(seed(index, source), chunk_bytes_, [&](int64_t at, int64_t length) {
      file_->read(offset + at, buffer.bytes().first(length));
      return buffer.bytes().first(length);
    });
    if (checksum != row.checksum) return std::nullopt;
    trust(index, row);
    return find_verified(index, source);
  }

  bool append(int64_t index, const Digest& source, std::span<const std::byte> chunk) {
    const auto descriptor = file_->descriptor();
    const int64_t slot = take_slot(*descriptor);
    if (slot == 0 || !write_fully(descriptor->get(), offset_of(slot), chunk)) return false;
    const Row row{static_cast<uint64_t>(slot), source.low(),
                  checksum_of(seed(index, source), chunk_bytes_,
                              [&](int64_t at, int64_t length) { return chunk.subspan(at, length); })};
    if (!write_value(descriptor->get(), row_offset(place_of(index)), row)) return false;
    trust(index, row);
    return true;
  }

 private:
  static constexpr uint64_t kSlotMask = 0xffff;

  static int64_t row_offset(int64_t place) { return 8 + place * static_cast<int64_t>(sizeof(Row)); }
  [[nodiscard]] int64_t place_of(int64_t index) const { return index % std::ssize(verified_); }
  // Chunks whose source changed, and writes that were cut short, leave dead slots behind.
  [[nodiscard]] int64_t max_slot() const { return 2 * std::ssize(verified_); }
  [[nodiscard]] int64_t offset_of(int64_t slot) const {
    return header_bytes(std::ssize(verified_)) + (slot - 1) * slot_bytes();
  }
  [[nodiscard]] Digest seed(int64_t index, const Digest& source) const {
    return Digest(identity_).add(index).add(source);
  }

  void trust(int64_t index, const Row& row) {
    verified_[place_of(index)].store((row.source & ~kSlotMask) | row.slot, std::memory_order_release);
  }

  int64_t checked_size(const Descriptor& descriptor) {
    const int64_t known = largest_size_;
    struct stat status {};
    if (fstat(descriptor.get(), &status) != 0 || status.st_nlink == 0 || status.st_size < known) file_->fail_changed();
    largest_size_ = status.st_size;
    return status.st_size;
  }

  // 0 on failure.
  int64_t take_slot(const Descriptor& descriptor) {
    const std::lock_guard lock(grow_mutex_);
    const FileLock file_lock(descriptor.get());
    if (!file_lock) return 0;
    const int64_t slot = 1 + ceil_div(std::max<int64_t>(0, checked_size(descriptor) - offset_of(1)), slot_bytes());
    if (slot > max_slot()) {
      unlink(file_->name().c_str());
      file_->fail_changed();
    }
    if (ftruncate(descriptor.get(), offset_of(slot + 1)) != 0) return 0;
    largest_size_ = offset_of(slot + 1);
    return slot;
  }

  const Digest identity_;
  const int64_t chunk_bytes_;
  std::vector<std::atomic<uint64_t>> verified_;  // the source's upper bits and the slot, or 0
  std::shared_ptr<const File> file_;
  std::mutex grow_mutex_;
  std::atomic<int64_t> largest_size_ = 0;
  std::atomic<int64_t> next_touch_ = 0;
};

ChunkStore::ChunkStore(FileTable& files, BlockCache& blocks, DiskCache& disk_cache, Budget& budget)
    : files_(files),
      blocks_(blocks),
      folder_(disk_cache.folder()),
      budget_(budget),
      memory_(std::min(budget.total() / 128, 64 * kMiB)) {}

ChunkStore::~ChunkStore() = default;

std::shared_ptr<void> ChunkStore::attach(const Array& array) {
  if (folder_.quota() == 0) return nullptr;
  std::unique_lock lock(mutex_);
  std::shared_ptr<Budget::Share> share = share_.lock();
  if (!share) {
    // Reserving waits for readers, who may be waiting for the lock.
    lock.unlock();
    auto reserved = budget_.try_reserve(memory_);
    if (!reserved) return nullptr;
    lock.lock();
    share = share_.lock();
    if (!share) share_ = share = std::make_shared<Budget::Share>(std::move(*reserved));
  }
  const double bytes = static_cast<double>(array.chunk_bytes) * static_cast<double>(array.chunk_count);
  if (++users_[array.key.low()] == 1) attached_bytes_ += bytes;
  return {this, [share, key = array.key, bytes](ChunkStore* store) {
            store->detach(key, bytes);
            store->folder_.note_released();
            store->paused_until_ = 0;
          }};
}

bool ChunkStore::fits_quota() const {
  const std::lock_guard lock(mutex_);
  return attached_bytes_ <= static_cast<double>(folder_.quota());
}

void ChunkStore::detach(const Digest& key, double bytes) {
  std::vector<std::shared_ptr<Pack>> closed;
  const std::lock_guard lock(mutex_);
  if (--users_[key.low()] > 0) return;
  users_.erase(key.low());
  attached_bytes_ -= bytes;
  for (auto entry = packs_.begin(); entry != packs_.end();) {
    const auto current = entry++;
    if (current->first.owner == key) closed.push_back(close_locked(current));
  }
}

std::optional<Extent> ChunkStore::find(const Array& array, int64_t index, const Digest& source, Look look) {
  try {
    std::shared_ptr<Pack> pack = open_pack(pack_key(array, index));
    if (auto extent = pack ? pack->find_verified(index, source) : std::nullopt) return extent;
    if (look == Look::kVerifiedOnly) return std::nullopt;
    if (!pack) pack = load_pack(array, index, std::nullopt);
    return pack ? pack->verify(index, source, blocks_) : std::nullopt;
  } catch (const Error&) {
    close_pack_of(array, index);
    return std::nullopt;
  }
}

bool ChunkStore::put(const Array& array, int64_t index, const Digest& source, std::span<const std::byte> chunk,
                     uint64_t remote_mount) {
  if (coarse_milliseconds() < paused_until_.load(std::memory_order_relaxed)) return false;
  // The second attempt follows the loss of the pack.
  for (int attempt = 0; attempt < 2; ++attempt) {
    std::shared_ptr<Pack> pack = open_pack(pack_key(array, index));
    const int64_t bytes = round_up(array.chunk_bytes, 64) + (pack ? 0 : Pack::header_bytes(chunks_in_pack(array)));
    const CacheFolder::Claim claim = folder_.claim(bytes, CacheFolder::Need::kOptional);
    if (claim && !pack) pack = load_pack(array, index, remote_mount);
    try {
      if (claim && pack && pack->append(index, source, chunk)) return true;
      break;
    } catch (const Error&) {
      close_pack_of(array, index);
    }
  }
  paused_until_ = coarse_milliseconds() + kPauseMilliseconds;
  return false;
}

void ChunkStore::close_pack_of(const Array& array, int64_t index) { close_pack(pack_key(array, index)); }

void ChunkStore::close_pack(const BlockKey& key) {
  std::shared_ptr<Pack> closed;
  const std::lock_guard lock(mutex_);
  if (const auto found = by_key_.find(key); found != by_key_.end()) {
    closed = close_locked(found->second);
  }
}

std::shared_ptr<ChunkStore::Pack> ChunkStore::open_pack(const BlockKey& key) {
  const std::lock_guard lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  packs_.splice(packs_.end(), packs_, found->second);
  return found->second->second;
}

std::shared_ptr<ChunkStore::Pack> ChunkStore::load_pack(const Array& array, int64_t index,
                                                        std::optional<uint64_t> create_from) {
  const BlockKey key = pack_key(array, index);
  const Digest identity =
      Digest(key.owner).add(kLayoutVersion).add(array.chunk_bytes).add(array.chunk_count).add(key.index);
  const std::string name = identity.hex() + ".chunks";
  const std::string path = folder_.path_of(name);
  int64_t nonce = nonce_of(open_existing(path));
  if (nonce == 0 && create_from && make_private_folder(folder_.path())) {
    const Descriptor descriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    const FileLock file_lock(descriptor.get());
    nonce = nonce_of(descriptor);
    if (file_lock && nonce == 0) {
      if (getentropy(&nonce, sizeof nonce) != 0 || !write_value(descriptor.get(), 0, nonce)) return nullptr;
      CacheFolder::label(descriptor.get(), std::string(array.source), *create_from);
    }
  }
  if (nonce == 0) return nullptr;
  auto pack = std::make_shared<Pack>(array, identity, files_, path, nonce);
  const auto close = [this, key] {
    close_pack(key);
    return true;
  };
  folder_.note_in_use(name, {pack->file(), close});

  std::vector<std::shared_ptr<Pack>> closed;
  const std::lock_guard lock(mutex_);
  if (const auto found = by_key_.find(key); found != by_key_.end()) return found->second->second;
  while (!packs_.empty() && memory_used_ + pack->memory() > memory_) closed.push_back(close_locked(packs_.begin()));
  by_key_[key] = packs_.insert(packs_.end(), {key, pack});
  memory_used_ += pack->memory();
  return pack;
}

std::shared_ptr<ChunkStore::Pack> ChunkStore::close_locked(OpenPacks::iterator entry) {
  std::shared_ptr<Pack> pack = std::move(entry->second);
  memory_used_ -= pack->memory();
  by_key_.erase(entry->first);
  packs_.erase(entry);
  return pack;
}

}  // namespace patchfeed
