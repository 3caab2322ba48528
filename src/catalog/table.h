#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cache/storage.h"

namespace patchfeed {

struct ByteRange {
  int64_t offset = 0;
  int64_t size = 0;

  [[nodiscard]] int64_t end() const { return offset + size; }
};

template <typename T>
std::span<const std::byte> bytes_of_value(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

// A file of what was worked out about a set of subjects, which ranks and runs share. Immutable and thread-safe.
class Table {
 public:
  // Null if the file is damaged.
  static std::shared_ptr<Table> open(Storage& storage, Descriptor descriptor, const std::string& name);

  [[nodiscard]] int64_t size() const { return size_; }
  // False if its building was given up, so that it only serves to spare the next one some work.
  [[nodiscard]] bool is_complete() const { return is_complete_; }
  // Suits small reads, in turn or at random. It takes no lock.
  void read(int64_t offset, std::span<std::byte> out) const;
  template <typename T>
  [[nodiscard]] T get(int64_t offset) const {
    T value;
    read(offset, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
  [[nodiscard]] std::string text(const ByteRange& range) const;
  // For a Reader, which may map it.
  [[nodiscard]] const File& file() const { return *file_; }
  [[noreturn]] void fail_damaged() const;

  // Holds the range that its writer called hot in memory, if that is small. Call it before other threads have it.
  void keep_hot(Budget& budget);

 private:
  void read_file(int64_t offset, std::span<std::byte> out) const;

  std::shared_ptr<const Descriptor> descriptor_;
  std::shared_ptr<const File> file_;
  int64_t serial_ = 0;
  int64_t size_ = 0;
  bool is_complete_ = false;
  ByteRange hot_;
  Budget::Share share_;
  std::vector<std::byte> hot_bytes_;
};

// Fills a table. Thread-safe.
class TableWriter {
 public:
  // The disk under the table failed, as opposed to the data that it derives from.
  struct DiskFault {
    int number;
  };

  explicit TableWriter(int descriptor) : descriptor_(descriptor) {}

  [[nodiscard]] int64_t size() const { return end_; }
  // Room at the end, for write().
  ByteRange allocate(int64_t bytes) { return {end_.fetch_add(bytes), bytes}; }
  void write(int64_t offset, std::span<const std::byte> bytes) const;
  ByteRange append(std::span<const std::byte> bytes);
  // Says what every sample reads.
  void set_hot(const ByteRange& range) { hot_ = range; }
  // Asks that the table be kept as incomplete, though building it is about to throw.
  void salvage() { salvages_ = true; }
  [[nodiscard]] bool salvages() const { return salvages_; }
  void finish();

 private:
  int descriptor_;
  std::atomic<int64_t> end_ = 0;
  ByteRange hot_;
  bool salvages_ = false;
};

struct TableRecipe {
  std::string kind;    // the file's extension
  std::string source;  // what it derives from, for messages
  Digest family;       // equal for tables that may have entries in common
  Digest key;          // of all that the content depends on, but for what `is_current` checks
  std::function<void(TableWriter&)> build;
  std::function<bool(const Table&)> is_current;  // or null
};

// The table, built if need be; threads and processes that want it together share one build. Where the cache is off or
// its folder cannot be written, it lies in an unnamed temporary file. Throws kResources if no disk has room.
std::shared_ptr<const Table> require_table(Storage& storage, const TableRecipe& recipe, Heartbeat heartbeat);

// The family's most recently used tables on disk.
std::vector<std::shared_ptr<const Table>> related_tables(Storage& storage, const Digest& family);

}  // namespace patchfeed
