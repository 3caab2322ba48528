#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/system.h"
#include "client/endpoint.h"
#include "patchfeed/loader.h"
#include "patchfeed/v1/feed.pb.h"

// All of the client's gRPC.
namespace patchfeed {

// One Stream call. One thread may read while another writes.
class Call {
 public:
  virtual ~Call() = default;
  // A failure shows in the next read.
  virtual void write(const v1::StreamRequest& request) = 0;
  virtual void finish_writing() = 0;
  // These return false when the call has ended.
  virtual bool read(v1::StreamResponse& response) = 0;
  // Fills `out` from the data responses that come next.
  virtual bool read_data(std::span<std::byte> out) = 0;
  // Why it ended. Once, after the last read.
  virtual Error ending() = 0;
};

// To one daemon. Thread-safe. A fault of the connection itself is a kUnavailable that gives only its cause.
class Connection {
 public:
  // Does not wait for the daemon. `options` are settled(). Throws kUsage for credentials that cannot be read.
  Connection(const Endpoint& endpoint, const Options& options);
  // Over a connected, non-blocking socket.
  explicit Connection(Descriptor socket);
  ~Connection();

  [[nodiscard]] std::unique_ptr<Call> call() const;
  // Fails at once if nothing listens, and after `timeout_seconds` if nothing answers.
  [[nodiscard]] v1::Status status(bool details = false, double timeout_seconds = 30) const;
  // Ends its calls, present and future.
  void cancel() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace patchfeed
