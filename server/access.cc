#include "server/access.h"

#include <grp.h>
#include <openssl/pem.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <memory>
#include <vector>

#include "base/error.h"
#include "base/number.h"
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
  if (const std::optional<gid_t> number = parse_number<gid_t>(name)) return *number;
  fail(ErrorCode::kUsage, "--socket-group {}: no such group; give a group's name or number", name);
}

// The first object that `read` finds in `pem`, or null.
template <typename T>
std::shared_ptr<T> parse_pem(const std::string& pem, T* (*read)(BIO*, T**, pem_password_cb*, void*), void (*free)(T*)) {
  const std::shared_ptr<BIO> text(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  std::string no_passphrase;  // or else OpenSSL would ask at the terminal
  return {read(text.get(), nullptr, nullptr, no_passphrase.data()), free};
}

// gRPC would start all the same, and then drop every connection.
void check_tls(const Admission& admission, const DaemonFlags& flags) {
  const auto certificate = parse_pem(admission.certificate, PEM_read_bio_X509, X509_free);
  const auto key = parse_pem(admission.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!certificate || !key || X509_check_private_key(certificate.get(), key.get()) != 1) {
    fail(ErrorCode::kUnavailable,
         "{}: cannot serve TLS with it; check that --tls-key is --tls-cert's, with no passphrase",
         certificate ? flags.tls_key : flags.tls_cert);
  }
  if (!admission.client_ca.empty() && !parse_pem(admission.client_ca, PEM_read_bio_X509, X509_free)) {
    fail(ErrorCode::kUnavailable, "--tls-client-ca {}: holds no certificate; give the CA's", flags.tls_client_ca);
  }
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

  admission.serves_tcp = true;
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
  if (!admission.certificate.empty()) check_tls(admission, flags);
  admission.tcp_by_user = admission.token.empty() && admission.client_ca.empty() && !flags.insecure;
  return admission;
}

bool admits_user(const Admission& admission, uid_t user) {
  if (user == geteuid() || user == 0) return true;
  if (!admission.socket_group) return false;
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> strings(16384);
  if (getpwuid_r(user, &entry, strings.data(), strings.size(), &found) != 0 || found == nullptr) return false;
  std::vector<gid_t> groups(NGROUPS_MAX);
  int count = NGROUPS_MAX;
  if (getgrouplist(entry.pw_name, entry.pw_gid, groups.data(), &count) < 0) return false;
  groups.resize(count);
  return std::ranges::count(groups, *admission.socket_group) > 0;
}

}  // namespace patchfeed
