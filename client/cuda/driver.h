#pragma once

#include <cstddef>
#include <string>

// The opaque handles of cuda.h. The runtime's cudaStream_t and cudaEvent_t are the same types.
struct CUctx_st;
struct CUstream_st;
struct CUevent_st;

// The part of NVIDIA's driver API that patchfeed calls. It is declared here and loaded at run time, so a build needs no
// toolkit and ties its users to no driver. tests/cuda/declarations_test.cc holds it to the toolkit's cuda.h.
namespace patchfeed::cuda {

using Result = int;
using DevicePointer = unsigned long long;

inline constexpr Result kSuccess = 0;
inline constexpr Result kOutOfMemory = 2;
inline constexpr Result kNotInitialized = 3;
inline constexpr Result kStubLibrary = 34;
inline constexpr Result kNoDevice = 100;
inline constexpr Result kNotFound = 500;
inline constexpr Result kNotSupported = 801;
inline constexpr Result kDriverMismatch = 803;

inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventBlockingSync = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kHostPortable = 1;
inline constexpr int kCaptureModeRelaxed = 2;
inline constexpr int kPointerMemoryType = 2;
inline constexpr int kPointerDeviceOrdinal = 9;
inline constexpr unsigned kMemoryTypeDevice = 2;

// The driver's name and words for a result.
std::string describe(Result result);
// Throws ErrorCode::kDevice unless the call succeeded.
void check(Result result, const char* call);
void* find_symbol(void* library, const char* name);

// One entry point. Where the driver lacks it, calling it gives kNotFound.
template <typename... Args>
class Function {
 public:
  Function(void* library, const char* name)
      : name_(name), call_(reinterpret_cast<Result (*)(Args...)>(find_symbol(library, name))) {}

  Result operator()(Args... args) const { return call_ == nullptr ? kNotFound : call_(args...); }
  void or_throw(Args... args) const { check((*this)(args...), name_); }
  [[nodiscard]] const char* name() const { return name_; }

 private:
  const char* name_;
  Result (*call_)(Args...);
};

// The suffixes name versions of the binary interface, which later drivers keep. Thread-safe.
struct Driver {
  void* library;

  Function<unsigned> init{library, "cuInit"};
  Function<int*> version{library, "cuDriverGetVersion"};
  Function<Result, const char**> error_name{library, "cuGetErrorName"};
  Function<Result, const char**> error_text{library, "cuGetErrorString"};

  Function<int*> device_count{library, "cuDeviceGetCount"};
  Function<int*, int> device_get{library, "cuDeviceGet"};
  Function<char*, int, int> device_name{library, "cuDeviceGetName"};
  Function<size_t*, int> device_memory{library, "cuDeviceTotalMem_v2"};

  Function<CUctx_st**, int> context_retain{library, "cuDevicePrimaryCtxRetain"};
  Function<int> context_release{library, "cuDevicePrimaryCtxRelease_v2"};
  Function<CUctx_st*> context_push{library, "cuCtxPushCurrent_v2"};
  Function<CUctx_st**> context_pop{library, "cuCtxPopCurrent_v2"};
  Function<int*> context_device{library, "cuCtxGetDevice"};
  Function<> context_synchronize{library, "cuCtxSynchronize"};
  Function<int*> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};

  Function<size_t*, size_t*> memory_info{library, "cuMemGetInfo_v2"};
  Function<DevicePointer*, size_t> allocate{library, "cuMemAlloc_v2"};
  Function<DevicePointer> free{library, "cuMemFree_v2"};
  Function<DevicePointer*, size_t, CUstream_st*> allocate_async{library, "cuMemAllocAsync"};
  Function<DevicePointer, CUstream_st*> free_async{library, "cuMemFreeAsync"};
  Function<void**, size_t, unsigned> host_allocate{library, "cuMemHostAlloc"};
  Function<void*> host_free{library, "cuMemFreeHost"};
  Function<void*, size_t, unsigned> host_register{library, "cuMemHostRegister_v2"};
  Function<void*> host_unregister{library, "cuMemHostUnregister"};
  Function<void*, int, DevicePointer> pointer_attribute{library, "cuPointerGetAttribute"};
  Function<DevicePointer, const void*, size_t, CUstream_st*> copy_to_device{library, "cuMemcpyHtoDAsync_v2"};
  Function<void*, DevicePointer, size_t, CUstream_st*> copy_to_host{library, "cuMemcpyDtoHAsync_v2"};

  Function<CUstream_st**, unsigned> stream_create{library, "cuStreamCreate"};
  Function<CUstream_st*> stream_destroy{library, "cuStreamDestroy_v2"};
  Function<CUstream_st*> stream_synchronize{library, "cuStreamSynchronize"};
  Function<CUstream_st*, CUevent_st*, unsigned> stream_wait{library, "cuStreamWaitEvent"};

  Function<CUevent_st**, unsigned> event_create{library, "cuEventCreate"};
  Function<CUevent_st*> event_destroy{library, "cuEventDestroy_v2"};
  Function<CUevent_st*, CUstream_st*> event_record{library, "cuEventRecord"};
  Function<CUevent_st*> event_synchronize{library, "cuEventSynchronize"};
};

// Loads the driver's library for good. Throws ErrorCode::kDevice if there is none.
const Driver& driver();
// Whether anything in this process has loaded it. If not, no memory is on a GPU.
bool driver_is_loaded();
// Starts the driver, which makes no context, and counts its GPUs. Throws ErrorCode::kDevice, with the cause and the
// remedy, unless there is one to use.
int usable_devices();
// "12.4" for the driver's 12040.
std::string version_text(int version);

}  // namespace patchfeed::cuda
