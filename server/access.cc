#include "server/access.h"

#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>

#include "core/error.h"
#include "wire/address.h"
#include "wire/ring.h"
#include "wire/secrets.h"

namespace patchfeed {
namespace {

std::string default_address() {
  std::string folder = environment("XDG_RUNTIME_DIR");
  if (folder.empty()) {
    folder = fmt::format("/tmp/patchfeed-{}", geteuid());
    mkdir(folder.c_str(), 0700);
    struct stat status {};
    if (lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()) {
      fail(ErrorCode::kUnavailable, "{}: not a folder of this user's; give --listen", folder);
    }
  }
  return "unix:" + folder + "/patchfeed.sock";
}

gid_t group_named(const std::string& name) {
  if (const group* found = getgrnam(name.c_str())) return found->gr_gid;
  gid_t number = 0;
  const char* last = name.data() + name.size();
  const auto parsed = std::from_chars(name.data(), last, number);
  if (parsed.ec != std::errc() || parsed.ptr != last) {
    fail(ErrorCode::kUsage, "--socket-group {}: no such group; give a group's name or number", name);
  }
  return number;
}

}  // namespace

Addresses addresses_of(const DaemonFlags& flags) {
  if (flags.listen.empty()) return {flags.is_private ? "" : default_address(), ""};
  Addresses addresses;
  for (const std::string& address : flags.listen) {
    const bool is_socket = !unix_socket_path(address).empty();
    if (!is_socket && !host_and_port(address)) {
      fail(ErrorCode::kUsage, "--listen {}: write unix:PATH or HOST:PORT", address);
    }
    if (!std::exchange(is_socket ? addresses.socket : addresses.tcp, address).empty()) {
      fail(ErrorCode::kUsage, "--listen {}: a second one of its kind; give one unix:PATH, one HOST:PORT, or both",
           address);
    }
  }
  return addresses;
}

Admission admission_of(const DaemonFlags& flags, const Addresses& addresses) {
  Admission admission;
  if (!flags.socket_group.empty()) {
    if (flags.listen.empty() || addresses.socket.empty()) {
      fail(ErrorCode::kUsage, "--socket-group: needs --listen unix:PATH, in a folder that the group may enter");
    }
    admission.socket_group = group_named(flags.socket_group);
  }
  if (addresses.tcp.empty()) return admission;

  if (flags.tls_cert.empty() != flags.tls_key.empty() || (flags.tls_cert.empty() && !flags.tls_client_ca.empty())) {
    fail(ErrorCode::kUsage, "TLS needs the daemon's certificate and its key; give both --tls-cert and --tls-key");
  }
  admission.certificate = read_pem(flags.tls_cert, "--tls-cert");
  admission.key = read_pem(flags.tls_key, "--tls-key");
  admission.client_ca = read_pem(flags.tls_client_ca, "--tls-client-ca");
  admission.token = read_token(flags.token_file, "--token-file");
  const bool guarded = !admission.certificate.empty() && !(admission.token.empty() && admission.client_ca.empty());
  if (!guarded && !flags.insecure && !is_loopback(host_and_port(addresses.tcp)->host)) {
    fail(ErrorCode::kUsage,
         "--listen {}: others on the network could read everything under --root; give --tls-cert and --tls-key, with "
         "--token-file or --tls-client-ca, or add --insecure if the network is trusted",
         addresses.tcp);
  }
  return admission;
}

}  // namespace patchfeed
