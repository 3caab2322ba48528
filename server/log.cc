#include "server/log.h"

#include <grpcpp/version_info.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

#include "base/text.h"

// Later releases of gRPC log through Abseil.
#if GRPC_CPP_VERSION_MINOR >= 65
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#else
#include <grpc/support/log.h>
#endif

namespace patchfeed {
namespace {

bool as_json = false;

// Never destroyed, since gRPC's threads may log during exit.
spdlog::logger& logger() {
  static auto* const only = new spdlog::logger("patchfeedd", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  return *only;
}

std::string json_string(std::string_view text) { return nlohmann::json(printable(text)).dump(); }

// A client's failed handshake is an error to gRPC, but not to the daemon.
void log_for_grpc(bool is_error, std::string_view message) {
  log_event(is_error ? Severity::kWarning : Severity::kInfo, "grpc", message);
}

#if GRPC_CPP_VERSION_MINOR >= 65
void take_over_grpc_log() {
  struct Sink final : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      log_for_grpc(entry.log_severity() >= absl::LogSeverity::kError, entry.text_message());
    }
  };
  absl::InitializeLog();
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError);
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(new Sink);
}
#else
void take_over_grpc_log() {
  gpr_set_log_function(
      [](gpr_log_func_args* entry) { log_for_grpc(entry->severity == GPR_LOG_SEVERITY_ERROR, entry->message); });
}
#endif

}  // namespace

void start_log(const std::string& format, const std::string& level) {
  as_json = format == "json";
  if (as_json) {
    logger().set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})", spdlog::pattern_time_type::utc);
  }
  logger().set_level(spdlog::level::from_str(level));
  take_over_grpc_log();
}

void log_event(Severity severity, std::string_view event, std::string_view message, LogFields fields) {
  constexpr std::array kLevels{spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  std::string line =
      as_json ? fmt::format(R"("event":"{}","message":{})", event, json_string(message)) : printable(message);
  for (const auto& [key, value] : as_json ? fields : LogFields{}) {
    const auto* number = std::get_if<int64_t>(&value);
    line +=
        fmt::format(R"(,"{}":{})", key, number ? std::to_string(*number) : json_string(std::get<std::string>(value)));
  }
  logger().log(kLevels.at(static_cast<size_t>(severity)), line);
}

}  // namespace patchfeed
