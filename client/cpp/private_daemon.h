#pragma once

#include <sys/types.h>

#include "base/system.h"
#include "patchfeed/loader.h"

namespace patchfeed {

// A patchfeedd child process that ends with this object, or with this process however that ends.
class PrivateDaemon {
 public:
  // Returns once it serves. Throws what kept it from starting. With `listen`, it serves that address as well.
  explicit PrivateDaemon(const Options& options, const std::string& listen = "");
  ~PrivateDaemon();

  // The one socket that leads to it.
  Descriptor take_connection() { return std::move(connection_); }
  [[nodiscard]] bool has_ended() const;

 private:
  void await_start();
  void stop();

  Descriptor connection_;
  Descriptor lifeline_;
  pid_t pid_ = 0;
};

}  // namespace patchfeed
