#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <span>

// What both ends of a helper program's sockets use. Helpers link none of our libraries, so it is all inline.
namespace patchfeed {

// The descriptor under which a helper has its `number`th socket. Its output goes nowhere.
inline int helper_socket(int number) { return number == 0 ? STDIN_FILENO : STDERR_FILENO + number; }

// These are false if the other end has gone, or the socket's time limit has passed.
[[nodiscard]] inline bool send_all(int socket, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (count <= 0) return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

[[nodiscard]] inline bool receive_all(int socket, std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(recv(socket, out.data(), out.size(), MSG_WAITALL));
    if (count <= 0) return false;
    out = out.subspan(count);
  }
  return true;
}

template <typename Message>
[[nodiscard]] bool send_message(int socket, const Message& message) {
  return send_all(socket, std::as_bytes(std::span(&message, 1)));
}

template <typename Message>
[[nodiscard]] bool receive_message(int socket, Message& message) {
  return receive_all(socket, std::as_writable_bytes(std::span(&message, 1)));
}

}  // namespace patchfeed
