#include "driver.h"

#include <dlfcn.h>

#include "patchfeed/error.h"

namespace patchfeed::cuda {
namespace {

// The driver installs this name. Plain libcuda.so may be the toolkit's stub.
constexpr const char* kLibrary = "libcuda.so.1";
constexpr int kOldestVersion = 12000;
constexpr const char* kOldestDriver = "driver 525 or later (CUDA 12.0)";

[[noreturn]] void refuse(const std::string& cause, const std::string& remedy) {
  throw Error(ErrorCode::kDevice,
              "device: " + cause + "; " + remedy + ", or leave device unset for batches in host memory");
}

void* open_library() {
  if (void* library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL)) return library;
  const std::string cause = dlerror();
  refuse("no NVIDIA driver was found (" + cause + ")",
         std::string("run on a machine, or in a container, that has a GPU and ") + kOldestDriver);
}

[[noreturn]] void refuse_start(Result result) {
  if (result == kStubLibrary) {
    refuse(std::string(kLibrary) + " is the CUDA toolkit's stub, not a driver",
           std::string("take its folder out of LD_LIBRARY_PATH and use ") + kOldestDriver);
  }
  if (result == kNoDevice) {
    refuse("the NVIDIA driver shows this process no GPU", "check CUDA_VISIBLE_DEVICES and the job's request for GPUs");
  }
  const std::string cause = "the NVIDIA driver does not start (" + describe(result) + ")";
  if (result == kDriverMismatch) refuse(cause, "have the machine rebooted if its driver was just updated");
  if (result == kNotInitialized) refuse(cause, "if this process was forked from one that uses CUDA, spawn it instead");
  refuse(cause, "see whether nvidia-smi works here");
}

}  // namespace

std::string describe(Result result) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (driver().error_name(result, &name) != kSuccess || driver().error_text(result, &text) != kSuccess)
    return "CUDA error " + std::to_string(result);
  return std::string(name) + ": " + text;
}

void check(Result result, const char* call) {
  if (result == kSuccess) return;
  throw Error(ErrorCode::kDevice, std::string("device: ") + call + " failed (" + describe(result) +
                                      "); look for an earlier fault in this process's CUDA work");
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

const Driver& driver() {
  static const Driver loaded{open_library()};
  return loaded;
}

bool driver_is_loaded() {
  void* const library = dlopen(kLibrary, RTLD_LAZY | RTLD_NOLOAD);
  if (library != nullptr) dlclose(library);
  return library != nullptr;
}

int usable_devices() {
  int version = 0;
  if (const Result result = driver().version(&version); result != kSuccess) refuse_start(result);
  if (version < kOldestVersion) {
    refuse("the NVIDIA driver is too old: it supports CUDA " + version_text(version),
           std::string("update to ") + kOldestDriver);
  }
  if (const Result result = driver().init(0); result != kSuccess) refuse_start(result);
  int count = 0;
  driver().device_count.or_throw(&count);
  if (count == 0) refuse_start(kNoDevice);
  return count;
}

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

}  // namespace patchfeed::cuda
