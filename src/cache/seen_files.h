#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "base/system.h"

namespace patchfeed {

// How each of an array's numbered files was when it was first read, so that a later change shows. There may be
// millions, so the entries lie in a sparse temporary file that all arrays share. Thread-safe.
class SeenFiles {
 public:
  struct Entry {
    uint64_t content = 0;  // a hash of the size and mtime, or 0 if there was no file
    uint64_t version = 0;  // the low word of File::version()
  };

  explicit SeenFiles(int64_t count);
  SeenFiles(const SeenFiles&) = delete;
  SeenFiles& operator=(const SeenFiles&) = delete;
  ~SeenFiles();

  [[nodiscard]] std::optional<Entry> find(int64_t number) const;
  // False, and nothing is noted, if the file was seen with another content.
  [[nodiscard]] bool note(int64_t number, const Entry& entry);

 private:
  struct Backing;

  [[nodiscard]] std::optional<Entry> find_locked(int64_t number) const;
  [[nodiscard]] int64_t offset_of(int64_t number) const;

  const int64_t slots_;
  mutable std::mutex mutex_;
  std::shared_ptr<Backing> backing_;  // null until the first note
  int64_t base_ = 0;
};

}  // namespace patchfeed
