#pragma once

#include <memory>
#include <string>

#include "server/session.h"

namespace patchfeed {

// The gRPC server: the Feed and health services. It ends every stream when it dies.
class Service {
 public:
  // With an empty `address` it serves adopted connections only. Throws kUnavailable.
  Service(Resources& resources, const std::string& address);
  ~Service();

  // Serves a socket that is connected already.
  void adopt(Descriptor connection);
  // With the chosen port in place of port 0.
  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  struct State;
  std::unique_ptr<State> state_;
  std::string address_;
};

}  // namespace patchfeed
