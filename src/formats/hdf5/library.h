#pragma once

#include <hdf5.h>

#include <exception>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "cache/storage.h"
#include "formats/header_memory.h"

// The HDF5 library, made to read through our files: it then holds no descriptor, takes no file lock, and cannot
// follow a link out of the roots.
namespace patchfeed::hdf5 {

// Any of the library's identifiers. It must die while a Session lives.
class Id {
 public:
  explicit Id(hid_t id = H5I_INVALID_HID) : id_(id) {}
  Id(Id&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Id& operator=(Id&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Id() {
    if (id_ >= 0) H5Idec_ref(id_);
  }
  [[nodiscard]] hid_t get() const { return id_; }
  explicit operator bool() const { return id_ >= 0; }

 private:
  hid_t id_;
};

// The files that the library has asked for, by the paths that it gave.
using KnownFiles = std::vector<std::pair<std::string, std::shared_ptr<const File>>>;

// The right to call the library, which one thread has at a time. Never wait for memory while holding it.
class Session {
 public:
  // `name` is for messages. The store is not asked again for the `known` files. Both must outlive the session.
  Session(Storage& storage, std::string_view name, const KnownFiles* known = nullptr);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // Makes the session keep within what `memory` has paid for. Call it only under with_header_memory().
  void limit_to(const HeaderMemory& memory);
  // Counts what the caller is about to allocate for the rest of the session.
  void add_memory(int64_t bytes);
  // Counts what the library takes during `use` only until then, since the objects that it opens are closed again.
  void in_passing(FunctionRef<void()> use);
  // The virtual dataset that was opened last has this many mappings, which could only be guessed until then.
  void count_mappings(int64_t count);
  // What the objects that are open take.
  [[nodiscard]] int64_t library_bytes() const { return library_bytes_; }

  Id open_file(const std::string& path);
  // A group or a dataset. Invalid on failure.
  Id open_object(hid_t location, const std::string& path);
  // The files open in the library, over all sessions.
  static int open_file_count();

  // Passes on a call's result, or throws for a failed one.
  template <typename Result>
  Result check(Result result) {
    if (result < 0) fail_with_last_error();
    return result;
  }
  Id own(hid_t id) { return Id(check(id)); }
  // What our own files threw under the library, if they did; else the library's reason.
  [[noreturn]] void fail_with_last_error();
  void rethrow_fault() const;
  // For a call that succeeded: to the library, a virtual dataset's source that it cannot open or read is no failure.
  void check_sources_were_read(const KnownFiles& sources) const;
  // Forgets the files that were opened or missed so far.
  void forget_files();
  // Whether the last call failed in the dataset's own code alone, for want of something to get. A damaged index or a
  // failed read leaves entries of other parts of the library too.
  static bool found_nothing();
  // The innermost reason on the library's error stack. Any further call clears it.
  static std::string last_error();

  // Where the library would read from to fill `buffer` during `call`; that read is left out.
  std::optional<Extent> intercept_read(const void* buffer, FunctionRef<void()> call);

  [[nodiscard]] Storage& storage() const { return storage_; }
  // The file that the library knows by this path, or else the store's. Null if there is none.
  std::shared_ptr<const File> file_at(const std::string& path);
  // Every file that the library opened in this session, the targets of links included.
  [[nodiscard]] const KnownFiles& files() const { return files_; }

 private:
  friend struct Driver;

  void count_read(const Extent& range, bool from_heap);
  void check_memory() const;

  std::unique_lock<std::mutex> lock_;
  Storage& storage_;
  std::string_view name_;
  std::exception_ptr read_fault_;
  std::exception_ptr open_fault_;
  std::set<std::string> missed_;  // file names that were found in no folder
  const KnownFiles* known_;
  KnownFiles files_;
  const void* intercepted_buffer_ = nullptr;
  std::optional<Extent> intercepted_;
  std::optional<int64_t> memory_limit_;
  int64_t own_bytes_ = 0;
  int64_t library_bytes_ = 0;
  int64_t guessed_bytes_ = 0;  // of those, for the mappings of the object that was opened last
  std::set<std::pair<const File*, int64_t>> counted_reads_;
  bool opens_object_ = false;
};

// Runs `work`, which makes a Session. A remote store that stalls must not stall the library for all other files, so
// `work` is abandoned wherever it would wait for one, and is run again once the bytes are there.
void fetch_between_sessions(FunctionRef<void()> work);

// Runs `work`, which makes a Session and limits it to `memory`. Nobody may wait for memory in a session, so `work` is
// abandoned where it needs more, and is run again once that is reserved.
void with_header_memory(HeaderMemory& memory, FunctionRef<void()> work);

// The result of one of the library's calls that fill a buffer with a name, or give its length.
std::string text_from(FunctionRef<ssize_t(char*, size_t)> get);

// The library takes a URL for a relative path, so it puts the working directory before the names beside one. This
// takes it off again.
const char* from_its_scheme(const char* path);

}  // namespace patchfeed::hdf5
