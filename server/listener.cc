#include "server/listener.h"

#include <arpa/inet.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>

#include "core/error.h"
#include "wire/ring.h"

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

void clear_stale_socket(const std::string& path) {
  if (connect_to_unix(path, 1) || errno == EAGAIN) {
    fail(ErrorCode::kUnavailable, "{}: another daemon listens there; stop it or choose another --listen", path);
  }
  if (errno == ENAMETOOLONG) fail(ErrorCode::kUsage, "{}: too long for a socket; choose a shorter --listen", path);
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0) return;
  if (!S_ISSOCK(status.st_mode) || unlink(path.c_str()) != 0) {
    fail(ErrorCode::kUnavailable, "{}: exists and is not a stale socket of ours; choose another --listen", path);
  }
}

bool is_loopback(const std::string& host) {
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) return ntohl(address.s_addr) >> 24U == 127;
  return host == "localhost" || host == "[::1]";
}

}  // namespace

std::string claim_address(const std::string& listen, bool insecure) {
  std::string address = listen.empty() ? default_address() : listen;
  if (const std::string path = unix_socket_path(address); !path.empty()) {
    clear_stale_socket(path);
    clear_stale_socket(ring_socket_name(address, ""));
    return address;
  }
  const size_t colon = address.rfind(':');
  uint16_t port = 0;
  const char* last = address.data() + address.size();
  const auto parsed = std::from_chars(address.data() + (colon + 1), last, port);
  if (colon == std::string::npos || colon == 0 || parsed.ec != std::errc() || parsed.ptr != last) {
    fail(ErrorCode::kUsage, "--listen {}: write unix:PATH or HOST:PORT", address);
  }
  if (!insecure && !is_loopback(address.substr(0, colon))) {
    fail(ErrorCode::kUsage,
         "--listen {}: anyone who reaches this port could read everything under --root, unencrypted; "
         "add --insecure if the network is trusted",
         address);
  }
  return address;
}

}  // namespace patchfeed
