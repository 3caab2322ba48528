#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace patchfeed {

// Hears about the opening of a stream, from any thread. progress() is called often, and throws to abandon it.
class Reporter {
 public:
  virtual ~Reporter() = default;
  virtual void progress(std::string_view task, int64_t done, int64_t total) = 0;
  virtual void warn(const std::string& message) = 0;
};

}  // namespace patchfeed
