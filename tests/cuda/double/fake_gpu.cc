#include "fake_gpu.h"

#include <sys/mman.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <future>
#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

// A stream is a chain: each operation has a thread, which starts by waiting for the one before.
struct CUstream_st {
  std::shared_future<void> last;
  int device = 0;
};
struct CUevent_st {
  std::shared_future<void> recorded;
  int device = 0;
};

namespace patchfeed::test {

struct FakeGpu::State {
  enum class Kind { kDevice, kPinned, kRegistered };
  struct Allocation {
    Kind kind;
    size_t size;
    std::unique_ptr<std::string> storage;
  };
  // A use of memory that has been queued and has not run.
  struct Access {
    int64_t order;
    const char* first;
    size_t size;
    bool writes;
    [[nodiscard]] bool overlaps(const void* other, size_t other_size) const {
      return first < static_cast<const char*>(other) + other_size && other < first + size;
    }
  };

  Settings settings;
  std::mutex mutex;
  std::vector<std::string> faults;
  std::map<const char*, Allocation> allocations;
  std::list<Access> pending;
  std::vector<std::shared_future<void>> operations;
  CUstream_st default_stream;
  int64_t next_order = 0;
  int handles = 0;
  int allocations_made = 0;
  size_t device_bytes = 0;

  // The rest need the mutex locked.

  void queue(cudaStream_t stream, std::function<void()> operation) {
    std::shared_future<void>& last = (stream == nullptr ? default_stream : *stream).last;
    last = std::async(std::launch::async, [before = last, run = std::move(operation)]() mutable {
      if (before.valid()) std::exchange(before, {}).wait();
      std::exchange(run, nullptr)();
    });
    std::erase_if(operations,
                  [](const auto& done) { return done.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
    operations.push_back(last);
  }

  bool lies_in(const void* memory, size_t size, std::initializer_list<Kind> kinds) const {
    return std::ranges::any_of(allocations, [&](const auto& entry) {
      return memory >= entry.first && static_cast<const char*>(memory) + size <= entry.first + entry.second.size &&
             std::ranges::count(kinds, entry.second.kind) > 0;
    });
  }

  std::list<Access>::iterator announce(const void* memory, size_t size, bool writes) {
    return pending.insert(pending.end(), {next_order++, static_cast<const char*>(memory), size, writes});
  }

  // An access runs: every conflicting one that was queued before it must have run.
  void perform(std::list<Access>::iterator access) {
    for (const Access& other : pending) {
      if (other.order >= access->order || !other.overlaps(access->first, access->size)) continue;
      if (access->writes) faults.emplace_back("early reuse of device memory");
      if (!access->writes && other.writes) faults.emplace_back("a kernel ran before its copy");
    }
    pending.erase(access);
  }

  void* allocate(Kind kind, size_t size) {
    auto storage = std::make_unique<std::string>(size, '\x55');
    char* memory = storage->data();
    allocations[memory] = {kind, size, std::move(storage)};
    return memory;
  }

  cudaError_t release(void* memory, Kind kind) {
    const auto found = allocations.find(static_cast<const char*>(memory));
    if (found == allocations.end() || found->second.kind != kind) {
      faults.emplace_back("released unknown memory");
      return cudaErrorInvalidValue;
    }
    const size_t size = found->second.size;
    if (std::ranges::any_of(pending, [&](const Access& access) { return access.overlaps(memory, size); })) {
      faults.emplace_back("released memory in use");
      return cudaErrorInvalidValue;
    }
    if (kind == Kind::kRegistered && msync(memory, size, MS_ASYNC) != 0)
      faults.emplace_back("unmapped while registered");
    if (kind == Kind::kDevice) device_bytes -= size;
    allocations.erase(found);
    return cudaSuccess;
  }
};

namespace {

using Kind = FakeGpu::State::Kind;
FakeGpu::State* gpu = nullptr;
thread_local int current_device = 0;

}  // namespace

FakeGpu::FakeGpu(const Settings& settings) : state_(std::make_unique<State>()) {
  state_->settings = settings;
  gpu = state_.get();
  current_device = 0;
}

FakeGpu::~FakeGpu() {
  cudaDeviceSynchronize();
  gpu = nullptr;
}

void FakeGpu::launch(cudaStream_t stream, const void* memory, size_t size, std::function<void(std::string_view)> read) {
  const std::lock_guard lock(state_->mutex);
  if (!gpu->lies_in(memory, size, {Kind::kDevice})) gpu->faults.emplace_back("a kernel got host memory");
  gpu->queue(stream, [=, access = gpu->announce(memory, size, false), body = std::move(read)] {
    std::this_thread::sleep_for(gpu->settings.kernel_delay);
    const std::lock_guard late_lock(gpu->mutex);
    gpu->perform(access);
    body({static_cast<const char*>(memory), size});
  });
}

int FakeGpu::allocations_made() const {
  const std::lock_guard lock(state_->mutex);
  return state_->allocations_made;
}

std::vector<std::string> FakeGpu::finish() {
  cudaDeviceSynchronize();
  const std::lock_guard lock(state_->mutex);
  std::vector<std::string> faults = gpu->faults;
  faults.insert(faults.end(), gpu->allocations.size(), "leaked memory");
  faults.insert(faults.end(), gpu->handles, "leaked a stream or event");
  return faults;
}

}  // namespace patchfeed::test

using patchfeed::test::current_device;
using patchfeed::test::gpu;
using patchfeed::test::Kind;

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInsufficientDriver ? "no driver" : "a failure";
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (!gpu->settings.has_driver) return cudaErrorInsufficientDriver;
  *count = 2;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* /*mode*/) { return cudaSuccess; }

cudaError_t cudaDeviceSynchronize() {
  std::unique_lock lock(gpu->mutex);
  const std::vector<std::shared_future<void>> operations = gpu->operations;
  lock.unlock();
  for (const auto& operation : operations) operation.wait();
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const std::lock_guard lock(gpu->mutex);
  *total = gpu->settings.memory;
  *free = *total - gpu->device_bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t size) {
  const std::lock_guard lock(gpu->mutex);
  if (gpu->device_bytes + size > gpu->settings.memory) return cudaErrorMemoryAllocation;
  gpu->device_bytes += size;
  ++gpu->allocations_made;
  *memory = gpu->allocate(Kind::kDevice, size);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  const std::lock_guard lock(gpu->mutex);
  return gpu->release(memory, Kind::kDevice);
}

cudaError_t cudaHostAlloc(void** memory, size_t size, unsigned /*flags*/) {
  const std::lock_guard lock(gpu->mutex);
  *memory = gpu->allocate(Kind::kPinned, size);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  const std::lock_guard lock(gpu->mutex);
  return gpu->release(memory, Kind::kPinned);
}

cudaError_t cudaHostRegister(void* memory, size_t size, unsigned /*flags*/) {
  const std::lock_guard lock(gpu->mutex);
  if (!gpu->settings.can_register) return cudaErrorInvalidValue;
  gpu->allocations[static_cast<const char*>(memory)] = {Kind::kRegistered, size, nullptr};
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* memory) {
  const std::lock_guard lock(gpu->mutex);
  return gpu->release(memory, Kind::kRegistered);
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  const std::lock_guard lock(gpu->mutex);
  if (!gpu->lies_in(source, size, {Kind::kPinned, Kind::kRegistered})) gpu->faults.emplace_back("unpinned source");
  if (!gpu->lies_in(target, size, {Kind::kDevice})) return cudaErrorInvalidValue;
  if (stream == nullptr) gpu->faults.emplace_back("a copy on the default stream");
  gpu->queue(stream, [=, reading = gpu->announce(source, size, false), writing = gpu->announce(target, size, true),
                      promised = std::string(static_cast<const char*>(source), size)] {
    std::this_thread::sleep_for(gpu->settings.copy_delay);
    const std::lock_guard late_lock(gpu->mutex);
    if (std::memcmp(source, promised.data(), size) != 0) gpu->faults.emplace_back("early reuse of host memory");
    gpu->perform(reading);
    gpu->perform(writing);
    std::memcpy(target, source, size);
  });
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const std::lock_guard lock(gpu->mutex);
  ++gpu->handles;
  *stream = new CUstream_st{{}, current_device};
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::lock_guard lock(gpu->mutex);
  --gpu->handles;
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  CUevent_st now{{}, stream == nullptr ? current_device : stream->device};
  cudaEventRecord(&now, stream);
  return cudaEventSynchronize(&now);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const std::lock_guard lock(gpu->mutex);
  if (event->recorded.valid()) gpu->queue(stream, [recorded = event->recorded] { recorded.wait(); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  const std::lock_guard lock(gpu->mutex);
  ++gpu->handles;
  *event = new CUevent_st{{}, current_device};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const std::lock_guard lock(gpu->mutex);
  --gpu->handles;
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(gpu->mutex);
  if (stream != nullptr && stream->device != event->device) gpu->faults.emplace_back("an event of another device");
  event->recorded = (stream == nullptr ? gpu->default_stream : *stream).last;
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  std::unique_lock lock(gpu->mutex);
  const std::shared_future<void> recorded = event->recorded;
  lock.unlock();
  if (recorded.valid()) recorded.wait();  // as in CUDA, an event that was never recorded has passed
  return cudaSuccess;
}
