#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cuda_runtime_api.h"

namespace patchfeed::test {

// While one lives, it answers the CUDA runtime's calls. Each stream runs on a thread, late, and whatever a real GPU
// would punish only now and then is recorded as a fault.
class FakeGpu {
 public:
  struct Settings {
    bool has_driver = true;
    bool can_register = true;
    size_t memory = size_t{1} << 30;
    std::chrono::milliseconds copy_delay{1};
    std::chrono::milliseconds kernel_delay{1};
  };
  explicit FakeGpu(const Settings& settings);
  ~FakeGpu();

  // A kernel that reads device memory; `read` runs on the stream's thread.
  void launch(cudaStream_t stream, const void* memory, size_t size, std::function<void(std::string_view)> read);
  [[nodiscard]] int allocations_made() const;
  // Waits for all streams. The faults so far, and a leak for each resource that is still alive.
  std::vector<std::string> finish();

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace patchfeed::test
