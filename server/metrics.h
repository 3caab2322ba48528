#pragma once

#include <memory>
#include <string>

#include "server/resources.h"

namespace patchfeed {

// Serves Prometheus metrics over HTTP while it lives.
class Metrics {
 public:
  // Throws kUsage or kUnavailable.
  Metrics(const Resources& resources, const std::string& address);
  ~Metrics();

  // With the chosen port in place of port 0.
  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  struct State;
  std::unique_ptr<State> state_;
  std::string address_;
};

}  // namespace patchfeed
