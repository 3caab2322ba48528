#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace patchfeed {

// The daemon's log, on stderr, gRPC's own messages included. Thread-safe once started. `format` is text or json, and
// `level` is info, warning, error or off.
void start_log(const std::string& format, const std::string& level);

enum class Severity { kInfo, kWarning, kError };
using LogFields = std::initializer_list<std::pair<std::string_view, std::variant<int64_t, std::string>>>;
// `event` and `fields` are for programs, and appear in JSON alone: `message` says it all for people.
void log_event(Severity severity, std::string_view event, std::string_view message, LogFields fields = {});

}  // namespace patchfeed
