#include "driver_report.h"

#include <array>
#include <string_view>

#include "driver.h"
#include "patchfeed/error.h"

namespace patchfeed {

DriverReport report_driver() {
  DriverReport report;
  try {
    const cuda::Driver& driver = cuda::driver();
    if (int version = 0; driver.version(&version) == cuda::kSuccess) report.cuda_version = cuda::version_text(version);
    const int count = cuda::usable_devices();
    for (int number = 0; number < count; ++number) {
      int device = 0;
      std::array<char, 256> name{};
      size_t bytes = 0;
      driver.device_get.or_throw(&device, number);
      driver.device_name.or_throw(name.data(), name.size() - 1, device);
      driver.device_memory.or_throw(&bytes, device);
      report.gpus.push_back({name.data(), static_cast<int64_t>(bytes)});
    }
  } catch (const Error& error) {
    constexpr std::string_view kOption = "device: ";
    report.problem = error.what();
    if (report.problem.starts_with(kOption)) report.problem.erase(0, kOption.size());
  }
  return report;
}

}  // namespace patchfeed
