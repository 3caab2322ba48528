#pragma once

#include <sched.h>

namespace patchfeed {

// Under OMP_PROC_BIND, OpenMP binds a program's first thread to one CPU, and whatever that thread starts inherits the
// binding. While this lives, the calling thread may use the CPUs that the program had before. A limit that taskset or a
// job scheduler set still holds.
class WithoutOpenMpBinding {
 public:
  WithoutOpenMpBinding();
  WithoutOpenMpBinding(const WithoutOpenMpBinding&) = delete;
  WithoutOpenMpBinding& operator=(const WithoutOpenMpBinding&) = delete;
  ~WithoutOpenMpBinding();

 private:
  cpu_set_t bound_{};
  bool widened_ = false;
};

}  // namespace patchfeed
