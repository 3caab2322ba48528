#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/system.h"

namespace patchfeed {

// A vanished host's streams must give their memory back, but a trainer that is paused in a debugger gets a few minutes.
inline constexpr int kSilentPeerMilliseconds = 300'000;

// A copy of a descriptor that gRPC may close at any time. The number may come to stand for another file, and a copy
// cannot. Keep it only for a moment, so that gRPC's close is the last.
struct SocketCopy {
  explicit SocketCopy(int number);
  Descriptor descriptor;
  ino_t inode = 0;  // 0 unless it is a socket
};

// The connections that gRPC has been given. A stream's reservation covers its connection. The others come out of the
// daemon's allowance for growth, so only a few may be open. Thread-safe, and it must outlive what hold() returns.
class Connections {
 public:
  explicit Connections(int most_idle) : most_idle_(most_idle) {}

  // Whether a newcomer fits now. If not, idle connections are told to close, and it is worth asking again in a moment.
  bool make_room();
  // Says that no newcomer waits.
  void queue_is_empty();
  // Call it before gRPC gets the socket. `peer` is the name that its calls will have. With a `refusal`, those calls
  // may not reach the data.
  void add(const Descriptor& socket, const std::string& peer, std::string refusal = "");

  // Empty if the peer is let in. None if its connection is unknown.
  [[nodiscard]] std::optional<std::string> refusal_of(const std::string& peer);
  // The connection is not idle while the result lives.
  [[nodiscard]] std::shared_ptr<const void> hold(const std::string& peer);
  void hang_up_on_all();

 private:
  struct Connection {
    int number = -1;
    ino_t inode = 0;
    std::string refusal;
    int streams = 0;
    double idle_since = 0;

    [[nodiscard]] bool is_open() const;
    void hang_up() const;
  };

  const int most_idle_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Connection>> by_peer_;
  // Since when newcomers have waited without a stream having opened.
  std::optional<double> blocked_since_;
};

}  // namespace patchfeed
