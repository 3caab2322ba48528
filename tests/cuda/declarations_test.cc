// Holds client/cuda/driver.h to NVIDIA's own header: each symbol's name, each parameter and each constant.
#include <gtest/gtest.h>

#ifdef PATCHFEED_HAS_CUDA_H
#include <cuda.h>

#include <type_traits>

#include "cuda/driver.h"

namespace patchfeed::cuda {
namespace {

// An enum of cuda.h is passed as an int is.
template <typename T>
struct Passed {
  static_assert(!std::is_enum_v<T> || sizeof(T) == sizeof(int));
  using Type = std::conditional_t<std::is_enum_v<T>, int, T>;
};
template <>
struct Passed<CUstreamCaptureMode*> {
  using Type = Passed<CUstreamCaptureMode>::Type*;
};

template <typename... Args>
Function<typename Passed<Args>::Type...> declaration_of(CUresult (*)(Args...));

// cuda.h turns a function's plain name into that of its current symbol, by a macro.
#define TEXT_OF(symbol) #symbol
#define EXPECT_DECLARED(member, function)                                                      \
  static_assert(std::is_same_v<decltype(Driver::member), decltype(declaration_of(function))>); \
  EXPECT_STREQ(driver().member.name(), TEXT_OF(function))

TEST(Declarations, AreThoseOfTheToolkit) {
  EXPECT_DECLARED(init, cuInit);
  EXPECT_DECLARED(version, cuDriverGetVersion);
  EXPECT_DECLARED(error_name, cuGetErrorName);
  EXPECT_DECLARED(error_text, cuGetErrorString);
  EXPECT_DECLARED(device_count, cuDeviceGetCount);
  EXPECT_DECLARED(device_get, cuDeviceGet);
  EXPECT_DECLARED(device_name, cuDeviceGetName);
  EXPECT_DECLARED(device_memory, cuDeviceTotalMem);
  EXPECT_DECLARED(context_retain, cuDevicePrimaryCtxRetain);
  EXPECT_DECLARED(context_release, cuDevicePrimaryCtxRelease);
  EXPECT_DECLARED(context_push, cuCtxPushCurrent);
  EXPECT_DECLARED(context_pop, cuCtxPopCurrent);
  EXPECT_DECLARED(context_device, cuCtxGetDevice);
  EXPECT_DECLARED(context_synchronize, cuCtxSynchronize);
  EXPECT_DECLARED(exchange_capture_mode, cuThreadExchangeStreamCaptureMode);
  EXPECT_DECLARED(memory_info, cuMemGetInfo);
  EXPECT_DECLARED(allocate, cuMemAlloc);
  EXPECT_DECLARED(free, cuMemFree);
  EXPECT_DECLARED(allocate_async, cuMemAllocAsync);
  EXPECT_DECLARED(free_async, cuMemFreeAsync);
  EXPECT_DECLARED(host_allocate, cuMemHostAlloc);
  EXPECT_DECLARED(host_free, cuMemFreeHost);
  EXPECT_DECLARED(host_register, cuMemHostRegister);
  EXPECT_DECLARED(host_unregister, cuMemHostUnregister);
  EXPECT_DECLARED(pointer_attribute, cuPointerGetAttribute);
  EXPECT_DECLARED(copy_to_device, cuMemcpyHtoDAsync);
  EXPECT_DECLARED(copy_to_host, cuMemcpyDtoHAsync);
  EXPECT_DECLARED(stream_create, cuStreamCreate);
  EXPECT_DECLARED(stream_destroy, cuStreamDestroy);
  EXPECT_DECLARED(stream_synchronize, cuStreamSynchronize);
  EXPECT_DECLARED(stream_wait, cuStreamWaitEvent);
  EXPECT_DECLARED(event_create, cuEventCreate);
  EXPECT_DECLARED(event_destroy, cuEventDestroy);
  EXPECT_DECLARED(event_record, cuEventRecord);
  EXPECT_DECLARED(event_synchronize, cuEventSynchronize);
}

static_assert(kSuccess == CUDA_SUCCESS);
static_assert(kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kNotInitialized == CUDA_ERROR_NOT_INITIALIZED);
static_assert(kStubLibrary == CUDA_ERROR_STUB_LIBRARY);
static_assert(kNoDevice == CUDA_ERROR_NO_DEVICE);
static_assert(kNotFound == CUDA_ERROR_NOT_FOUND);
static_assert(kNotSupported == CUDA_ERROR_NOT_SUPPORTED);
static_assert(kDriverMismatch == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
static_assert(kStreamNonBlocking == CU_STREAM_NON_BLOCKING);
static_assert(kEventBlockingSync == CU_EVENT_BLOCKING_SYNC);
static_assert(kEventDisableTiming == CU_EVENT_DISABLE_TIMING);
static_assert(kHostPortable == CU_MEMHOSTALLOC_PORTABLE);
static_assert(kHostPortable == CU_MEMHOSTREGISTER_PORTABLE);
static_assert(kCaptureModeRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kPointerMemoryType == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
static_assert(kPointerDeviceOrdinal == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
static_assert(kMemoryTypeDevice == CU_MEMORYTYPE_DEVICE);

}  // namespace
}  // namespace patchfeed::cuda

#else
TEST(Declarations, AreThoseOfTheToolkit) { GTEST_SKIP() << "the build found no CUDA toolkit, so there is no cuda.h"; }
#endif
