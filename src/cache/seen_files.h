#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "base/system.h"

namespace patchfeed {

// How each of some numbered files was when it was first read, so that a later change shows. There may be millions, so
// the entries lie in a sparse temporary file that all share. Thread-safe.
class SeenFiles {
 public:
  struct Entry {
    uint64_t content = 0;  // a hash of the size and mtime, or 0 if there was no file
    uint64_t version = 0;  // the low word of File::version()
  };

  // The numbers of one array's files.
  struct Range {
    std::shared_ptr<SeenFiles> files;
    uint64_t first = 0;

    [[nodiscard]] std::optional<Entry> find(int64_t number) const { return files->find(first + number); }
    [[nodiscard]] bool note(int64_t number, const Entry& entry) const { return files->note(first + number, entry); }
  };
  // For an array that is being opened: the next numbers of the thread's Scope, or else a table of its own.
  static Range range_for(int64_t count);

  // While it lives, the arrays that its thread opens take their numbers from `start` in turn. So an array that is
  // closed and opened again in the same way still knows what it saw. With no files it only counts.
  class Scope {
   public:
    explicit Scope(Range start);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    [[nodiscard]] uint64_t taken() const { return taken_; }

   private:
    friend class SeenFiles;
    Range start_;
    uint64_t taken_ = 0;
    Scope* outer_;
  };

  explicit SeenFiles(uint64_t count);
  SeenFiles(const SeenFiles&) = delete;
  SeenFiles& operator=(const SeenFiles&) = delete;
  ~SeenFiles();

  [[nodiscard]] std::optional<Entry> find(uint64_t number) const;
  // False, and nothing is noted, if the file was seen with another content.
  [[nodiscard]] bool note(uint64_t number, const Entry& entry);

 private:
  struct Backing;

  void take_backing();
  [[nodiscard]] std::optional<Entry> find_locked(uint64_t number) const;
  [[nodiscard]] int64_t offset_of(uint64_t number) const;
  [[nodiscard]] std::mutex& mutex_of(uint64_t number) const { return mutexes_[number % slots_ % mutexes_.size()]; }

  const int64_t slots_;
  mutable std::array<std::mutex, 13> mutexes_;
  std::atomic<bool> is_backed_ = false;  // set by the first note, after the two below
  std::shared_ptr<Backing> backing_;
  int64_t base_ = 0;
};

}  // namespace patchfeed
