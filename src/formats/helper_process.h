#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/system.h"

namespace patchfeed {

// A program that runs a library which may crash on a damaged file. It is installed beside the others.
struct HelperProgram {
  const char* name;
  const char* purpose;  // as in "reading DICOM"
  int64_t protocol;     // with which it greets, on its first socket
  int sockets = 1;
};

// One that is running. It gets no credentials, and is killed when this goes.
class HelperProcess {
 public:
  // Throws kUnavailable, naming `file`, if it does not start.
  HelperProcess(const HelperProgram& program, const std::string& file);
  HelperProcess(const HelperProcess&) = delete;
  HelperProcess& operator=(const HelperProcess&) = delete;
  ~HelperProcess() { stop(); }

  [[nodiscard]] int socket(int number = 0) const { return sockets_[number].get(); }
  // Only between requests.
  [[nodiscard]] bool has_ended() const;
  // A forked child must not talk to its parent's helper.
  [[nodiscard]] bool is_inherited() const;

 private:
  // Returns an errno, or 0.
  int start(std::string path, int sockets);
  void stop() const;

  std::vector<Descriptor> sockets_;
  pid_t pid_ = 0;
  pid_t parent_;
};

}  // namespace patchfeed
