#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/driver.h"

namespace patchfeed::test {

// Controls the double of NVIDIA's driver: a libcuda.so.1 with two GPUs, which the product loads as it would the real
// one. Each stream runs on a thread, late, and whatever a real GPU would punish only now and then is recorded as a
// fault. While no FakeGpu lives, the driver finds no GPU.
class FakeGpu {
 public:
  struct Settings {
    int version = 12000;
    cuda::Result start = cuda::kSuccess;
    bool can_register = true;
    bool has_pools = true;
    size_t memory = size_t{1} << 30;
    std::chrono::milliseconds copy_delay{1};
    std::chrono::milliseconds kernel_delay{1};
  };
  struct Counts {
    int allocations = 0;
    size_t bytes = 0;  // allocated now
    // Calls that may wait for all of a device's work.
    int synchronisations = 0;
    // Waits for an event or a stream, on the thread that made the FakeGpu.
    int waits = 0;
    std::set<int> contexts;  // the devices that have ever had one
  };
  explicit FakeGpu(const Settings& settings);
  ~FakeGpu();

  // The trainer's side. What these make lasts as long as the FakeGpu, and is no leak.
  CUstream_st* new_stream(int device);
  void* new_array(int device, size_t size);
  // A kernel that reads device memory; `read` runs on the stream's thread.
  void launch(CUstream_st* stream, const void* memory, size_t size, std::function<void(std::string_view)> read);
  // A kernel that writes it.
  void fill(CUstream_st* stream, void* memory, std::string bytes);

  [[nodiscard]] Counts counts() const;
  // Waits for all streams. The faults so far, and a leak for each resource that is still alive.
  std::vector<std::string> finish();

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace patchfeed::test
