#pragma once

#include <memory>

#include "server/access.h"
#include "server/connections.h"
#include "server/resources.h"

namespace patchfeed {

// The gRPC server: the Feed, health and reflection services. It ends every stream when it dies.
class Service {
 public:
  // It listens nowhere itself. `admission` and `connections` must outlive it.
  Service(Resources& resources, const Admission& admission, Connections& connections);
  ~Service();

  // Serves a Unix socket that is connected already, whose peer needs no token.
  void adopt(Descriptor connection);
  // Serves an accepted TCP connection, with the TLS and the checks that `admission` asks for.
  void adopt_tcp(const Descriptor& listener, Descriptor connection);
  // Makes health checks fail.
  void withdraw();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace patchfeed
