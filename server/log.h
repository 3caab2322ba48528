#pragma once

#include <string_view>

namespace patchfeed {

// The daemon's log, on stderr. Thread-safe once started. A private daemon is quiet, since its client reports.
void start_log(bool quiet);
void log_info(std::string_view message);

}  // namespace patchfeed
