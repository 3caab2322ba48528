#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "storage/file.h"

namespace patchfeed {

inline bool looks_gzipped(std::string_view head) { return head.starts_with("\x1f\x8b"); }

// Unpacks a gzip stream of one or more members from front to back, in constant memory.
class GzipReader {
 public:
  explicit GzipReader(Extent packed);
  ~GzipReader();

  // Returns the bytes written, fewer than `out` holds only at the end. Checksums are verified as each member ends,
  // so read to the end before trusting the result. Throws kData.
  int64_t read(std::span<std::byte> out);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace patchfeed
