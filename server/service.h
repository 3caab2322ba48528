#pragma once

#include <memory>
#include <string>

#include "server/access.h"
#include "server/resources.h"

namespace patchfeed {

// The gRPC server: the Feed, health and reflection services. It ends every stream when it dies.
class Service {
 public:
  // With an empty `tcp_address` it serves adopted connections only. `admission` must outlive it. Throws kUnavailable.
  Service(Resources& resources, const std::string& tcp_address, const Admission& admission);
  ~Service();

  // Serves a Unix socket that is connected already, whose peer needs no token.
  void adopt(Descriptor connection);
  // Makes health checks fail.
  void withdraw();
  // With the chosen port in place of port 0.
  [[nodiscard]] const std::string& tcp_address() const { return tcp_address_; }

 private:
  struct State;
  std::unique_ptr<State> state_;
  std::string tcp_address_;
};

}  // namespace patchfeed
