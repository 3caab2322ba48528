#include <grpcpp/version_info.h>

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "base/error.h"
#include "base/program.h"
#include "base/system.h"
#include "formats/text_fields.h"
#include "server/daemon.h"
#include "server/probe.h"
#include "wire/address.h"

namespace patchfeed {
namespace {

// A private daemon inherits a trainer's variables, and takes only these groups from them.
constexpr const char* kResourceFlags = "Resources";
constexpr const char* kServerFlags = "Serving";

void bind(CLI::App& app, DaemonFlags& flags) {
  app.footer(
      "Each flag under Serving and Resources is also a variable: PATCHFEED_CACHE_DIR for --cache-dir.\n"
      "Example: patchfeedd --root /data --listen unix:/run/patchfeed/feed.sock --memory 512MiB");
  app.set_version_flag("--version", std::string("patchfeedd ") + release_version());
  app.add_flag("--probe", flags.probe, "Exit 0 if the daemon at --listen is serving, else 1");
  app.add_flag("--private", flags.is_private)->group("");

  app.option_defaults()->group(kServerFlags);
  app.add_option("--root", flags.roots,
                 "A folder or URL that may be read, as DIR or NAME=DIR; required, and may repeat");
  app.add_option("--listen", flags.listen, "unix:PATH, HOST:PORT or one of each; by default a socket for this user");
  app.add_option("--socket-group", flags.socket_group, "A group whose members may use the Unix socket");
  app.add_option("--tls-cert", flags.tls_cert, "The daemon's certificate chain, as a PEM file, for TCP");
  app.add_option("--tls-key", flags.tls_key, "Its key");
  app.add_option("--tls-client-ca", flags.tls_client_ca, "TCP clients need a certificate that this CA signed");
  app.add_option("--token-file", flags.token_file, "TCP clients need the token in this file");
  app.add_flag("--insecure", flags.insecure, "Let anyone in over TCP, without TLS or authentication");
  app.add_option("--max-streams", flags.max_streams, "Streams that may be open at once")
      ->check(CLI::Range(1, 16384))
      ->capture_default_str();
  app.add_option("--metrics", flags.metrics, "HOST:PORT at which to serve Prometheus metrics");
  app.add_option("--log-format", flags.log_format, "Of the log, on stderr")
      ->check(CLI::IsMember({"text", "json"}))
      ->capture_default_str();
  app.add_option("--log-level", flags.log_level, "The least that is logged")
      ->check(CLI::IsMember({"info", "warning", "error", "off"}))
      ->capture_default_str();

  app.option_defaults()->group(kResourceFlags);
  app.add_option("--memory", flags.memory, "Bound on the resident set, mapped pages included")->capture_default_str();
  app.add_option("--cache-dir", flags.cache_dir, "Folder of the disk cache; by default ~/.cache/patchfeed");
  app.add_option("--cache-size", flags.cache_size, "Quota of the disk cache")->capture_default_str();
  app.add_option("--threads", flags.threads, "The most workers; by default the CPUs that affinity and the cgroup allow")
      ->check(CLI::Range(1, 1024));
  app.add_option("--io", flags.io, "How to read uncompressed data; auto maps it if it fits the budget")
      ->check(CLI::IsMember({"auto", "mmap", "pread"}))
      ->capture_default_str();
  app.add_option("--page-cache", flags.page_cache, "drop gives pages back to the kernel after each read")
      ->check(CLI::IsMember({"keep", "drop"}))
      ->capture_default_str();
  app.add_option("--remote-timeout", flags.remote_timeout, "Seconds that a request to a URL may go without progress")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  app.add_flag("--instance-metadata", flags.instance_metadata, "Use this machine's own identity in its cloud");
  app.add_option("--forbidden-is-absent", flags.forbidden_is_absent,
                 "A URL under which 403 means an absent object, such as an empty chunk; may repeat");
}

// Not the parser's own way, which splits no lists and, in later versions, passes over a value that is wrong.
void read_variable(CLI::Option& option) {
  std::string name = "PATCHFEED_" + option.get_lnames().front();
  for (char& letter : name) letter = letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  const std::string value = environment(name.c_str());
  if (value.empty()) return;
  std::vector<std::string> values{value};
  if (name == "PATCHFEED_LISTEN") values = split_addresses(value);
  if (name == "PATCHFEED_ROOT" || name == "PATCHFEED_FORBIDDEN_IS_ABSENT") {
    const std::vector<std::string_view> parts = words(value, ",");
    values.assign(parts.begin(), parts.end());
  }
  try {
    option.add_result(values)->run_callback();
  } catch (const CLI::Error& error) {
    fail(ErrorCode::kUsage, "{}={}: {}; correct or unset it", name, value, error.what());
  }
}

int run(int argc, char** argv) {
  DaemonFlags flags;
  CLI::App app("Streams training patches from the volumes under its roots, within one memory budget.", "patchfeedd");
  bind(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  for (CLI::Option* option : app.get_options()) {
    const std::string& group = option->get_group();
    if (option->empty() && (group == kResourceFlags || (group == kServerFlags && !flags.is_private))) {
      read_variable(*option);
    }
  }
  if (flags.probe) {
    probe(flags);
    return 0;
  }
  if (flags.roots.empty()) fail(ErrorCode::kUsage, "--root is required; give the folder that holds the data");
  return run_daemon(flags);
}

}  // namespace
}  // namespace patchfeed

int main(int argc, char** argv) {
  // Connections are told apart by their peers' names. Left alone, later releases of gRPC name every adopted Unix socket
  // "unix:", in place of "fd:" and its number. It is set here, while there is one thread.
  if constexpr (GRPC_CPP_VERSION_MINOR > 51) setenv("GRPC_EXPERIMENTS", "-event_engine_for_all_other_endpoints", 1);
  return patchfeed::run_program("patchfeedd", [&] { return patchfeed::run(argc, argv); });
}
