#include "server/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "core/text.h"

namespace patchfeed {

void start_log(bool quiet) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("patchfeedd", spdlog::color_mode::never));
  spdlog::set_level(quiet ? spdlog::level::off : spdlog::level::info);
}

void log_info(std::string_view message) { spdlog::info(printable(message)); }

}  // namespace patchfeed
