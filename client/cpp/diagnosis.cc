#include "client/diagnosis.h"

#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <csignal>
#include <memory>
#include <thread>

#include "base/error.h"
#include "base/system.h"
#include "wire/address.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

constexpr int kTimeoutSeconds = 1;

Diagnosis diagnose_socket(const std::string& path) {
  if (connect_to_unix(path, kTimeoutSeconds)) return {.accepted = true};
  if (errno != EACCES) return {errno_text()};
  // A starting daemon sets the mode a moment after it makes the socket.
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  if (connect_to_unix(path, kTimeoutSeconds) || errno != EACCES) return {};
  fail(ErrorCode::kAccess, "{}: permission denied; run as the daemon's user, or give it a --socket-group of yours",
       path);
}

// Without one of gRPC's schemes, as in "ipv4:" or "dns:///".
std::optional<HostPort> plain_host_and_port(std::string address) {
  for (const std::string_view scheme : {"ipv4:", "ipv6:", "dns:///"}) {
    if (address.starts_with(scheme)) address.erase(0, scheme.size());
  }
  std::optional<HostPort> parts = host_and_port(address);
  if (parts) parts->host = without_brackets(parts->host);
  return parts;
}

void check_tls(const Descriptor& connection, const std::string& host, const Endpoint& endpoint,
               const Options& options) {
  sigset_t broken_pipe;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);

  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  if (!context || SSL_CTX_load_verify_locations(context.get(), options.tls_ca.c_str(), nullptr) != 1) return;
  const std::unique_ptr<SSL, decltype(&SSL_free)> session(SSL_new(context.get()), SSL_free);
  if (!session) return;
  X509_VERIFY_PARAM* const rules = SSL_get0_param(session.get());
  if (X509_VERIFY_PARAM_set1_ip_asc(rules, host.c_str()) != 1) {
    X509_VERIFY_PARAM_set1_host(rules, host.c_str(), host.size());
    SSL_set_tlsext_host_name(session.get(), host.c_str());
  }
  SSL_set_verify(session.get(), SSL_VERIFY_PEER, nullptr);
  SSL_set_fd(session.get(), connection.get());
  ERR_clear_error();
  if (SSL_connect(session.get()) == 1) return;
  if (const auto verdict = SSL_get_verify_result(session.get()); verdict != X509_V_OK) {
    fail(ErrorCode::kAccess,
         "{}: its certificate is not trusted ({}); give tls_ca the CA that signed it, and use a name that it is valid "
         "for",
         endpoint.text(), X509_verify_cert_error_string(verdict));
  }
  // The answer was no TLS record.
  if (const int reason = ERR_GET_REASON(ERR_peek_error());
      reason == SSL_R_WRONG_VERSION_NUMBER || reason == SSL_R_PACKET_LENGTH_TOO_LONG) {
    fail(ErrorCode::kAccess, "{}: does not speak TLS; start it with --tls-cert, or unset tls_ca", endpoint.text());
  }
}

}  // namespace

Diagnosis diagnose(const Endpoint& endpoint, const Options& options) {
  if (const std::string path = unix_socket_path(endpoint.address); !path.empty()) return diagnose_socket(path);
  const std::optional<HostPort> target = plain_host_and_port(endpoint.target);
  const std::optional<HostPort> named = plain_host_and_port(endpoint.address);
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (!target || !named ||
      getaddrinfo(target->host.c_str(), std::to_string(target->port).c_str(), &wanted, &first) != 0) {
    return {};
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> found(first, freeaddrinfo);
  const Descriptor connection(socket(first->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!connection) return {errno_text()};
  const timeval timeout{kTimeoutSeconds, 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(connection.get(), SOL_SOCKET, option, &timeout, sizeof timeout);
  }
  if (connect(connection.get(), first->ai_addr, first->ai_addrlen) != 0) {
    return {errno_text(errno == EINPROGRESS ? ETIMEDOUT : errno)};
  }
  if (!options.tls_ca.empty()) check_tls(connection, named->host, endpoint, options);
  return {.accepted = true};
}

}  // namespace patchfeed
