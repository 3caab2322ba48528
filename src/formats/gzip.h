#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "cache/file.h"

namespace patchfeed {

inline bool looks_gzipped(std::string_view head) { return head.starts_with("\x1f\x8b"); }

// Unpacks a deflate stream from front to back, in constant memory.
class GzipReader {
 public:
  enum class Wrapper {
    kGzip,  // one or more members
    kZlib,
    kNone,  // as in a ZIP archive, which keeps the checksum elsewhere
  };

  explicit GzipReader(Extent packed, Wrapper wrapper = Wrapper::kGzip);
  ~GzipReader();

  // Returns the bytes written, fewer than `out` holds only at the end. Checksums are verified as each member ends,
  // so read to the end before trusting the result. Throws kData.
  int64_t read(std::span<std::byte> out);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace patchfeed
