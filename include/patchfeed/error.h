#pragma once

#include <stdexcept>
#include <string>

#include "patchfeed/export.h"

namespace patchfeed {

// The values are stable; later releases may append.
enum class ErrorCode {
  kUsage = 1,        // a wrong option or call
  kSpec = 2,         // the spec is malformed or contradicts itself
  kData = 3,         // a file is missing, damaged, unsupported or does not fit the others
  kAccess = 4,       // a path is outside the daemon's roots or unreadable
  kResources = 5,    // the memory budget, the disk or the GPU is too small
  kUnavailable = 6,  // the daemon cannot be started or reached
  kDevice = 7,       // CUDA is missing or failed
  kState = 8,        // saved state does not belong to this stream
  kInternal = 9,     // a bug in patchfeed
};

// what() names the file or key, the cause and the remedy.
class PATCHFEED_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace patchfeed
