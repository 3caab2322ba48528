#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "support/scratch.h"

namespace patchfeed::test {

// A real patchfeedd, whose root is the temporary folder. It must exit cleanly, which under the sanitizers checks it
// too.
class DaemonProcess {
 public:
  explicit DaemonProcess(std::vector<std::string> flags = {});
  ~DaemonProcess();

  [[nodiscard]] std::string address() const { return "unix:" + scratch_.path("feed.sock"); }
  void signal(int number) const;
  void kill();
  // Again, after kill().
  void start();

 private:
  std::vector<std::string> flags_;
  Scratch scratch_;
  pid_t pid_ = 0;
};

}  // namespace patchfeed::test
