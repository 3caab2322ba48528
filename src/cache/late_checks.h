#pragma once

#include <array>
#include <memory>

#include "cache/file.h"

namespace patchfeed {

// Gathers the files that its thread reads, so that many small reads of one share a File::check_unchanged(). What was
// read may be handed on only after finish().
class LateChecks {
 public:
  LateChecks();
  LateChecks(const LateChecks&) = delete;
  LateChecks& operator=(const LateChecks&) = delete;
  ~LateChecks();

  // Checks at once on a thread that has none.
  static void add(const File& file);
  void finish();

 private:
  // A file's version picks its place. One that is pushed out is checked then.
  std::array<std::shared_ptr<const File>, 128> files_;
  LateChecks* outer_;
};

}  // namespace patchfeed
