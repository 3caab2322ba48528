// Serves a folder's files on loopback as a distant bucket would: with ranges and ETags, each answer after a delay.
// It shares the cores with the loader under test, so it does as little as it can: a sleeping thread for each
// connection, and sendfile. It prints its port, and ends when its standard input does.
//
//   delayed_server FOLDER MILLISECONDS

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <string>
#include <string_view>
#include <thread>

namespace {

struct Range {
  off_t begin = 0;
  off_t end = 0;
  bool partial = false;
};

// Understands "first-last", "first-" and "-length". The result is empty if the file has no such bytes.
Range range_of(const std::string& request, off_t size) {
  constexpr std::string_view kHeader = "\r\nrange: bytes=";
  const char* text = strcasestr(request.c_str(), std::string(kHeader).c_str());
  if (text == nullptr) return {0, size, false};
  const char* const limit = request.data() + request.size();
  off_t first = 0;
  off_t last = size - 1;
  const char* const dash = std::from_chars(text + kHeader.size(), limit, first).ptr;
  if (first < 0) return {std::max<off_t>(0, size + first), size, true};
  std::from_chars(dash + 1, limit, last);
  return {first, std::min(last + 1, size), true};
}

bool send_text(int connection, std::string_view text, int flags = 0) {
  return send(connection, text.data(), text.size(), flags) == static_cast<ssize_t>(text.size());
}

bool send_file(int connection, const std::string& request, int file, const struct stat& status) {
  Range range = range_of(request, status.st_size);
  if (range.begin >= range.end) {
    return send_text(connection, fmt::format("HTTP/1.1 416 Range Not Satisfiable\r\nContent-Range: bytes */{}\r\n"
                                             "Content-Length: 0\r\n\r\n",
                                             status.st_size));
  }
  const std::string outcome = range.partial ? fmt::format("206 Partial Content\r\nContent-Range: bytes {}-{}/{}",
                                                          range.begin, range.end - 1, status.st_size)
                                            : "200 OK";
  const std::string head =
      fmt::format("HTTP/1.1 {}\r\nAccept-Ranges: bytes\r\nETag: \"{}-{}\"\r\nContent-Length: {}\r\n\r\n", outcome,
                  status.st_ino, status.st_mtime, range.end - range.begin);
  if (request.starts_with("HEAD ")) return send_text(connection, head);
  if (!send_text(connection, head, MSG_MORE)) return false;
  while (range.begin < range.end) {
    if (sendfile(connection, file, &range.begin, static_cast<size_t>(range.end - range.begin)) <= 0) return false;
  }
  return true;
}

bool answer(int connection, const std::string& request) {
  const size_t start = request.find(" /") + 1;
  const std::string path = "." + request.substr(start, request.find_first_of(" ?", start) - start);
  const int file = path.find("..") == std::string::npos ? open(path.c_str(), O_RDONLY | O_CLOEXEC) : -1;
  struct stat status {};
  const bool found = file >= 0 && fstat(file, &status) == 0 && S_ISREG(status.st_mode);
  const bool sent = found ? send_file(connection, request, file, status)
                          : send_text(connection, "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n");
  if (file >= 0) close(file);
  return sent;
}

void serve(int connection, std::chrono::milliseconds delay) {
  const int on = 1;
  setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  std::string request;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = recv(connection, buffer.data(), buffer.size(), 0)) > 0;) {
    request.append(buffer.data(), static_cast<size_t>(count));
    if (!request.ends_with("\r\n\r\n")) continue;
    std::this_thread::sleep_for(delay);
    if (!answer(connection, request)) break;
    request.clear();
  }
  close(connection);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: delayed_server FOLDER MILLISECONDS\n";
    return 2;
  }
  const std::chrono::milliseconds delay(std::strtol(argv[2], nullptr, 10));
  std::signal(SIGPIPE, SIG_IGN);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  if (chdir(argv[1]) != 0 || bind(listener, generic, length) != 0 || listen(listener, SOMAXCONN) != 0 ||
      getsockname(listener, generic, &length) != 0) {
    std::perror("delayed_server");
    return 1;
  }
  std::cout << ntohs(address.sin_port) << '\n' << std::flush;
  std::thread([listener, delay] {
    for (int connection = 0; (connection = accept(listener, nullptr, nullptr)) >= 0;) {
      std::thread(serve, connection, delay).detach();
    }
    std::perror("delayed_server");
    std::_Exit(1);
  }).detach();
  std::cin.get();
  std::_Exit(0);
}
