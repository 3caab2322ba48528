#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "base/function_ref.h"
#include "cache/file.h"

namespace patchfeed {

// Lets all reads of a file in one batch share a File::check_unchanged(), which costs as much as a small read.
// Thread-safe.
class LateChecks {
 public:
  explicit LateChecks(int64_t parts) : parts_left_(parts) {}

  // Fills one part of the batch. The last to end checks the files that any of them read. If `part` throws, it does
  // not count, and may be run again.
  void run(FunctionRef<void()> part);
  // Call it after reading. Outside run() it checks at once.
  static void add(const File& file);

 private:
  // A hash set of a fixed size.
  class Files {
   public:
    // Where the file is, or an empty place that the caller must put it in. Null if the set is full.
    std::shared_ptr<const File>* place_for(const File& file);
    // Keeps what `other` has no room for.
    void move_to(Files& other);
    void check() const;

   private:
    std::array<std::shared_ptr<const File>, 128> places_;
    size_t count_ = 0;
  };

  static Files*& of_this_thread();

  std::mutex mutex_;
  Files files_;
  int64_t parts_left_;
};

}  // namespace patchfeed
