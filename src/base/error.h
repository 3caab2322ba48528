#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

#include "patchfeed/error.h"

namespace patchfeed {

template <typename... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> message, Args&&... args) {
  throw Error(code, fmt::format(message, std::forward<Args>(args)...));
}

inline std::string errno_text(int number = errno) { return std::generic_category().message(number); }

}  // namespace patchfeed
