#include "client/options.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/number.h"
#include "base/system.h"
#include "base/text.h"
#include "cuda/device_ring.h"
#include "wire/address.h"

namespace patchfeed {
namespace {

constexpr double kDefaultConnectTimeout = 30;

double connect_timeout(double given) {
  if (given > 0) return given;
  if (given != 0) fail(ErrorCode::kUsage, "connect_timeout: is {}; give seconds above 0", given);
  const std::string text = environment("PATCHFEED_CONNECT_TIMEOUT");
  if (text.empty()) return kDefaultConnectTimeout;
  if (const double seconds = parse_number<double>(text).value_or(0); seconds > 0) return seconds;
  fail(ErrorCode::kUsage, "PATCHFEED_CONNECT_TIMEOUT={}: give seconds above 0, with no unit", text);
}

void settle_path(std::string& path, const char* variable) {
  if (path.empty()) path = environment(variable);
  if (!path.empty()) path = std::filesystem::absolute(path);
}

void check_address(const std::string& list) {
  const std::vector<std::string> addresses = split_addresses(list);
  const auto is_address = [](const std::string& address) { return address.find(':') != std::string::npos; };
  if (!addresses.empty() && std::ranges::all_of(addresses, is_address)) return;
  fail(ErrorCode::kUsage, "address '{}': write unix:PATH or HOST:PORT, or several with commas between", list);
}

}  // namespace

Options settled(Options options) {
  if (options.transport != "auto" && options.transport != "shm" && options.transport != "grpc") {
    fail(ErrorCode::kUsage, "transport: '{}' is unknown; use auto, shm or grpc", options.transport);
  }
  if (options.rank < 0 || options.rank >= options.world) {
    fail(ErrorCode::kUsage, "rank {} of world {}: give a rank from 0 to world - 1", options.rank, options.world);
  }
  options.connect_timeout = connect_timeout(options.connect_timeout);
  if (options.address.empty()) options.address = environment("PATCHFEED_ADDRESS");
  if (options.address.empty()) {
    settle_path(options.cache_dir, "PATCHFEED_CACHE_DIR");
    return options;
  }
  check_address(options.address);
  settle_path(options.tls_ca, "PATCHFEED_TLS_CA");
  settle_path(options.tls_cert, "PATCHFEED_TLS_CERT");
  settle_path(options.tls_key, "PATCHFEED_TLS_KEY");
  settle_path(options.token_file, "PATCHFEED_TOKEN_FILE");
  return options;
}

std::optional<int> device_named(const std::string& name) {
  if (name.empty() || name == "cpu") return std::nullopt;
  if (name == "cuda") return require_device(-1);
  const int number = name.starts_with("cuda:") ? parse_number<int>(name.substr(5)).value_or(-1) : -1;
  if (number < 0) {
    fail(ErrorCode::kUsage, "device: '{}' is unknown; use cpu, cuda or cuda:N", name);
  }
  return require_device(number);
}

void warn(const Options& options, const std::string& message) {
  if (options.on_warning) return options.on_warning(message);
  fmt::print(stderr, "patchfeed: warning: {}\n", printable(message));
}

}  // namespace patchfeed
