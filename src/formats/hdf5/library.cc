#include "formats/hdf5/library.h"

#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/box.h"
#include "base/error.h"
#include "base/url.h"
#include "formats/hdf5/filters.h"

namespace patchfeed::hdf5 {
namespace {

std::mutex library_mutex;
// Guarded by library_mutex.
Session* current_session = nullptr;
int files_open = 0;

// A child that was forked in the middle of another thread's session could never begin one.
[[maybe_unused]] const int forks_between_sessions =
    pthread_atfork([] { library_mutex.lock(); }, [] { library_mutex.unlock(); }, [] { library_mutex.unlock(); });

// The share of the library itself covers this much.
constexpr int64_t kFreeBytes = 2 * kMiB;
// What the library makes of a byte that it reads: an image of it, and what it decodes from that.
constexpr int64_t kBytesForAHeaderByte = 3;
// Opening a dataset reads a global heap only for the mappings of a virtual one. Each is about 100 bytes there, and two
// dataspaces of some kilobytes in each of the library's copies.
constexpr int64_t kBytesForAMappingByte = 256;
constexpr int64_t kBytesForAMapping = 22 * kKiB;

struct NeedsMemory {
  int64_t bytes;
};

}  // namespace

const char* from_its_scheme(const char* path) {
  for (const char* at = std::strchr(path, '/'); at != nullptr; at = std::strchr(at + 1, '/')) {
    if (is_url(at + 1) && !is_url(path)) return at + 1;
  }
  return path;
}

// A remote file's index lies between its chunks, in pages that go once those are decoded. Without a copy of each node,
// every chunk that is new to a stream would take a round trip to be found.
void read_metadata(BlockCache& blocks, const File& file, int64_t offset, std::span<std::byte> out) {
  if (file.is_local() || std::ssize(out) > File::kPageBytes) return file.read(offset, out);
  const BlockKey key{Digest(file.version()).add("metadata").add(std::ssize(out)), offset};
  const auto copy = blocks.decoded(key, std::ssize(out), [&](std::span<std::byte> bytes) { file.read(offset, bytes); });
  std::ranges::copy(copy->memory.bytes(), out.begin());
}

// A read-only virtual file driver over File. No exception may cross the library, so the session keeps them.
struct Driver {
  struct Handle : H5FD_t {
    std::shared_ptr<const File> file;
    haddr_t end_of_addresses = 0;
  };
  static const Handle& handle_of(const H5FD_t* handle) { return *static_cast<const Handle*>(handle); }

  static H5FD_t* open(const char* given, unsigned flags, hid_t /*access*/, haddr_t /*max_address*/) {
    if ((flags & H5F_ACC_RDWR) != 0 || current_session == nullptr) return nullptr;
    const char* path = from_its_scheme(given);
    try {
      // The library tries several folders for a link's target, so absence is no fault yet.
      const std::string file_name = std::filesystem::path(path).filename();
      current_session->missed_.insert(file_name);
      const auto file = current_session->file_at(path);
      if (!file) return nullptr;
      current_session->missed_.erase(file_name);
      auto& files = current_session->files_;
      if (std::ranges::count(files, path, &KnownFiles::value_type::first) == 0) files.emplace_back(path, file);
      ++files_open;
      return new Handle{{}, file};
    } catch (...) {
      // Its last resort is the working directory, whose refusal would mislead.
      if (!current_session->open_fault_ && (path[0] == '/' || is_url(path)))
        current_session->open_fault_ = std::current_exception();
      return nullptr;
    }
  }

  static herr_t close(H5FD_t* handle) {
    --files_open;
    delete static_cast<Handle*>(handle);
    return 0;
  }

  static herr_t read(H5FD_t* handle, H5FD_mem_t type, hid_t /*transfer*/, haddr_t address, size_t size, void* buffer) {
    if (current_session == nullptr || address > kMaxCount || size > kMaxCount) return -1;
    const Extent wanted{handle_of(handle).file, static_cast<int64_t>(address), static_cast<int64_t>(size)};
    if (buffer == current_session->intercepted_buffer_) {
      current_session->intercepted_ = wanted;
      return 0;
    }
    try {
      // The library guesses the size of metadata, and may ask for more than there is.
      const std::span out(static_cast<std::byte*>(buffer), size);
      const int64_t present = std::clamp<int64_t>(wanted.file->size() - wanted.offset, 0, wanted.size);
      const bool is_data = type == H5FD_MEM_GHEAP || type == H5FD_MEM_DRAW;
      current_session->count_read(wanted, is_data);
      if (present > 0 && is_data) wanted.file->read(wanted.offset, out.first(present));
      if (present > 0 && !is_data) {
        read_metadata(current_session->storage().blocks, *wanted.file, wanted.offset, out.first(present));
      }
      std::ranges::fill(out.subspan(present), std::byte{0});
      return 0;
    } catch (...) {
      current_session->read_fault_ = std::current_exception();
      return -1;
    }
  }

  static hid_t install() {
    static H5FD_class_t driver{};
#ifdef H5FD_CLASS_VERSION
    driver.version = H5FD_CLASS_VERSION;
    driver.value = 511;  // in the range kept for unregistered drivers
#endif
    driver.name = "patchfeed";
    driver.maxaddr = INT64_MAX;
    driver.fc_degree = H5F_CLOSE_WEAK;
    driver.open = open;
    driver.close = close;
    driver.read = read;
    driver.write = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t, size_t, const void*) { return -1; };
    driver.cmp = [](const H5FD_t* a, const H5FD_t* b) {
      if (handle_of(a).file == handle_of(b).file) return 0;
      return handle_of(a).file < handle_of(b).file ? -1 : 1;
    };
    driver.query = [](const H5FD_t*, unsigned long* features) {
      *features = H5FD_FEAT_DATA_SIEVE;
      return 0;
    };
    driver.get_eoa = [](const H5FD_t* handle, H5FD_mem_t) { return handle_of(handle).end_of_addresses; };
    driver.set_eoa = [](H5FD_t* handle, H5FD_mem_t, haddr_t address) {
      static_cast<Handle*>(handle)->end_of_addresses = address;
      return 0;
    };
    driver.get_eof = [](const H5FD_t* handle, H5FD_mem_t) -> haddr_t { return handle_of(handle).file->size(); };
    return H5FDregister(&driver);
  }
};

namespace {

// Caches are as small as works: decoded chunks and their places are kept in the block cache instead.
hid_t make_file_access() {
  constexpr int kFreeListBytes = 256 << 10;
  H5set_free_list_limits(kFreeListBytes, kFreeListBytes, kFreeListBytes, kFreeListBytes, kFreeListBytes,
                         kFreeListBytes);
  register_filters();
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_driver(access, Driver::install(), nullptr);
  H5Pset_cache(access, 0, 1, 0, 1);
  H5AC_cache_config_t metadata{};
  metadata.version = H5AC__CURR_CACHE_CONFIG_VERSION;
  H5Pget_mdc_config(access, &metadata);
  metadata.set_initial_size = true;
  metadata.initial_size = metadata.min_size = metadata.max_size = 64 << 10;
  metadata.incr_mode = H5C_incr__off;
  metadata.flash_incr_mode = H5C_flash_incr__off;
  metadata.decr_mode = H5C_decr__off;
  H5Pset_mdc_config(access, &metadata);
  return access;
}

}  // namespace

Session::Session(Storage& storage, std::string_view name, const KnownFiles* known)
    : lock_(library_mutex), storage_(storage), name_(name), known_(known) {
  // Nothing is written, and the library's clean-up at exit would run under threads that still read.
  [[maybe_unused]] static const herr_t no_clean_up = H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // a setting of each thread
  current_session = this;
}

Session::~Session() {
  H5Eclear2(H5E_DEFAULT);
  current_session = nullptr;
}

void Session::limit_to(const HeaderMemory& memory) { memory_limit_ = memory.bytes() + kFreeBytes; }

void Session::check_memory() const {
  if (memory_limit_ && own_bytes_ + library_bytes_ > *memory_limit_) throw NeedsMemory{own_bytes_ + library_bytes_};
}

void Session::add_memory(int64_t bytes) {
  own_bytes_ += bytes;
  check_memory();
}

void Session::count_read(const Extent& range, bool from_heap) {
  // The library's cache is small, so it reads some things many times over.
  if (!memory_limit_ || !counted_reads_.emplace(range.file.get(), range.offset + range.size).second) return;
  const int64_t size = std::min(range.size, range.file->size());
  const int64_t guess = from_heap && opens_object_ ? size * kBytesForAMappingByte : 0;
  guessed_bytes_ += guess;
  library_bytes_ += 64 + size * kBytesForAHeaderByte + guess;
  check_memory();
}

void Session::count_mappings(int64_t count) {
  library_bytes_ += count * kBytesForAMapping - std::exchange(guessed_bytes_, 0);
  check_memory();
}

void Session::in_passing(FunctionRef<void()> use) {
  const int64_t before = library_bytes_;
  auto counted = std::exchange(counted_reads_, {});
  use();
  counted_reads_ = std::move(counted);
  library_bytes_ = before;
}

Id Session::open_object(hid_t location, const std::string& path) {
  opens_object_ = true;
  guessed_bytes_ = 0;
  Id object(H5Oopen(location, path.c_str(), H5P_DEFAULT));
  opens_object_ = false;
  return object;
}

Id Session::open_file(const std::string& path) {
  static const hid_t access = make_file_access();
  return own(H5Fopen(absolute_path(path).c_str(), H5F_ACC_RDONLY, access));
}

std::shared_ptr<const File> Session::file_at(const std::string& path) {
  for (const KnownFiles* files : {known_, &std::as_const(files_)}) {
    if (files == nullptr) continue;
    const auto found = std::ranges::find(*files, path, &KnownFiles::value_type::first);
    if (found != files->end()) return found->second;
  }
  return storage_.files.open_if_present(path);
}

bool Session::found_nothing() {
  bool nothing = true;
  const auto judge = [](unsigned depth, const H5E_error2_t* error, void* verdict) {
    bool is_expected = error->maj_num == H5E_DATASET && (depth > 0 || error->min_num == H5E_CANTGET);
#if H5_VERSION_GE(1, 12, 0)
    is_expected = is_expected || error->maj_num == H5E_VOL;
#endif
    *static_cast<bool*>(verdict) &= is_expected;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, judge, &nothing);
  return nothing;
}

int Session::open_file_count() { return files_open; }

std::string Session::last_error() {
  std::string reason;
  const auto keep_first = [](unsigned /*depth*/, const H5E_error2_t* error, void* text) {
    auto& kept = *static_cast<std::string*>(text);
    if (kept.empty() && error->desc != nullptr) kept = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &reason);
  return reason;
}

void Session::rethrow_fault() const {
  if (read_fault_) std::rethrow_exception(read_fault_);
  if (open_fault_ && !missed_.empty()) std::rethrow_exception(open_fault_);
}

void Session::check_sources_were_read(const KnownFiles& sources) const {
  if (read_fault_) std::rethrow_exception(read_fault_);
  if (missed_.empty()) return;
  // Other names are the library looking for the end of a numbered series.
  for (const auto& [path, file] : sources) {
    if (missed_.contains(std::filesystem::path(path).filename())) file->fail_changed();
  }
}

void Session::forget_files() {
  files_.clear();
  missed_.clear();
  open_fault_ = nullptr;
}

void Session::fail_with_last_error() {
  rethrow_fault();
  fail(ErrorCode::kData, "{}{}HDF5 cannot read it ({}); close any program that writes it, or copy or write it again",
       name_, name_.empty() ? "" : ": ", last_error());
}

std::optional<Extent> Session::intercept_read(const void* buffer, FunctionRef<void()> call) {
  intercepted_buffer_ = buffer;
  call();
  intercepted_buffer_ = nullptr;
  return std::exchange(intercepted_, std::nullopt);
}

void fetch_between_sessions(FunctionRef<void()> work) {
  // Beyond this, the pages probably do not fit the cache together.
  constexpr int kMostAttempts = 64;
  for (int attempt = 0; attempt < kMostAttempts && !NonBlocking::active(); ++attempt) {
    ReadPlan missing;
    if (const NonBlocking scope; missing.attempt(work)) return;
    for (const Extent& range : missing.ranges) {
      const int64_t first = range.offset / File::kPageBytes;
      range.file->load_pages(first, ceil_div(range.offset + range.size, File::kPageBytes) - first);
    }
  }
  work();
}

void with_header_memory(HeaderMemory& memory, FunctionRef<void()> work) {
  for (int attempt = 0;; ++attempt) {
    try {
      return work();
    } catch (const NeedsMemory& needed) {
      // A need that keeps growing is met in ever larger steps.
      memory.grow_to(needed.bytes + (attempt < 2 ? 0 : needed.bytes / 2));
    }
  }
}

std::string text_from(FunctionRef<ssize_t(char*, size_t)> get) {
  std::string text(std::max<ssize_t>(get(nullptr, 0), 0), '\0');
  get(text.data(), text.size() + 1);
  return text;
}

}  // namespace patchfeed::hdf5
