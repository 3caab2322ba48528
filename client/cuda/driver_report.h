#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace patchfeed {

// What a loader with a device would find in this process.
struct DriverReport {
  struct Gpu {
    std::string name;
    int64_t bytes = 0;
  };
  // The latest CUDA that the driver supports, such as "12.4". Empty without a driver.
  std::string cuda_version;
  // In the order of cuda:0, cuda:1 and so on.
  std::vector<Gpu> gpus;
  // The cause and the remedy, if no GPU can be used.
  std::string problem;
};

// Makes no context on any GPU, and throws no Error.
DriverReport report_driver();

}  // namespace patchfeed
