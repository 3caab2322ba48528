#pragma once

#include <memory>
#include <span>
#include <string>

#include "core/function_ref.h"
#include "core/system.h"
#include "patchfeed/error.h"
#include "patchfeed/v1/feed.pb.h"

// All of the client's gRPC.
namespace patchfeed {

// One Stream call. One thread may read while another writes; cancel() is for any thread.
class Call {
 public:
  virtual ~Call() = default;
  // A failure shows in the next read.
  virtual void write(const v1::StreamRequest& request) = 0;
  virtual void finish_writing() = 0;
  virtual void cancel() = 0;
  // These return false when the call has ended.
  virtual bool read(v1::StreamResponse& response) = 0;
  // Fills `out` from the data responses that come next.
  virtual bool read_data(std::span<std::byte> out) = 0;
  // Why it ended. Once, after the last read.
  virtual Error ending() = 0;
};

class Connection {
 public:
  // Gives a starting daemon a few seconds, calling `on_wait` meanwhile. Throws kUnavailable.
  Connection(const std::string& address, FunctionRef<void()> on_wait);
  // Over a connected, non-blocking socket.
  explicit Connection(Descriptor socket);
  ~Connection();

  // Empty for a socket.
  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] std::unique_ptr<Call> call() const;
  [[nodiscard]] v1::Status status() const;

 private:
  struct State;
  std::string address_;
  std::unique_ptr<State> state_;
};

}  // namespace patchfeed
