#include "fake_gpu.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdio>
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
struct CUctx_st {
  int device = 0;
  int holders = 0;
};

namespace patchfeed::test {

constexpr cuda::Result kInvalidValue = 1;
constexpr cuda::Result kInvalidContext = 201;

struct FakeGpu::State {
  enum class Kind { kDevice, kPinned, kRegistered };
  struct Allocation {
    Kind kind;
    size_t size;
    std::unique_ptr<std::string> storage;
    int device = 0;
    bool trainers = false;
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
  Counts counts;
  std::array<CUctx_st, 2> contexts{{{0}, {1}}};
  std::list<CUstream_st> trainers_streams;
  const std::thread::id trainer = std::this_thread::get_id();

  // The rest need the mutex locked.

  CUstream_st& named(CUstream_st* stream) { return stream == nullptr ? default_stream : *stream; }

  void queue(CUstream_st* stream, std::function<void()> operation) {
    std::shared_future<void>& last = named(stream).last;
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

  void* allocate(Kind kind, size_t size, int device) {
    auto storage = std::make_unique<std::string>(size, '\x55');
    char* memory = storage->data();
    allocations[memory] = {kind, size, std::move(storage), device};
    return memory;
  }

  cuda::Result release(void* memory, Kind kind) {
    const auto found = allocations.find(static_cast<const char*>(memory));
    if (found == allocations.end() || found->second.kind != kind) {
      faults.emplace_back("released unknown memory");
      return kInvalidValue;
    }
    const size_t size = found->second.size;
    if (std::ranges::any_of(pending, [&](const Access& access) { return access.overlaps(memory, size); })) {
      faults.emplace_back("released memory in use");
      return kInvalidValue;
    }
    if (kind == Kind::kRegistered && msync(memory, size, MS_ASYNC) != 0)
      faults.emplace_back("unmapped while registered");
    if (kind == Kind::kDevice) counts.bytes -= size;
    allocations.erase(found);
    return cuda::kSuccess;
  }
};

namespace {

using Kind = FakeGpu::State::Kind;
FakeGpu::State* gpu = nullptr;
thread_local std::vector<CUctx_st*> context_stack;
thread_local int capture_mode = 0;

void wait_for_all() {
  std::unique_lock lock(gpu->mutex);
  const std::vector<std::shared_future<void>> operations = gpu->operations;
  lock.unlock();
  for (const auto& operation : operations) operation.wait();
}

// Runs the body of a call that needs a context, with the mutex locked, and gives it the context's device.
template <typename Body>
cuda::Result in_context(const Body& body) {
  const std::lock_guard lock(gpu->mutex);
  if (context_stack.empty() || context_stack.back()->holders == 0) {
    gpu->faults.emplace_back("a call without a context");
    return kInvalidContext;
  }
  if constexpr (std::is_void_v<decltype(body(0))>) {
    body(context_stack.back()->device);
    return cuda::kSuccess;
  } else {
    return body(context_stack.back()->device);
  }
}

// For the calls that are forbidden while another thread captures a graph. They need the mutex locked.
void note_unsafe_call() {
  if (capture_mode != cuda::kCaptureModeRelaxed) gpu->faults.emplace_back("a call that would spoil a graph's capture");
}

cuda::Result wait_for(const std::shared_future<void>& work) {
  std::shared_future<void> awaited;
  const cuda::Result result = in_context([&](int) {
    note_unsafe_call();
    if (std::this_thread::get_id() == gpu->trainer) ++gpu->counts.waits;
    awaited = work;
  });
  if (awaited.valid()) awaited.wait();  // as in CUDA, an event that was never recorded has passed
  return result;
}

cuda::Result allocate_on(int device, cuda::DevicePointer* memory, size_t size) {
  note_unsafe_call();
  if (gpu->counts.bytes + size > gpu->settings.memory) return cuda::kOutOfMemory;
  gpu->counts.bytes += size;
  ++gpu->counts.allocations;
  *memory = reinterpret_cast<cuda::DevicePointer>(gpu->allocate(Kind::kDevice, size, device));
  return cuda::kSuccess;
}

char* memory_at(cuda::DevicePointer address) {
  return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr): the driver's own type
}

}  // namespace

FakeGpu::FakeGpu(const Settings& settings) : state_(std::make_unique<State>()) {
  state_->settings = settings;
  gpu = state_.get();
}

FakeGpu::~FakeGpu() {
  wait_for_all();
  gpu = nullptr;
}

CUstream_st* FakeGpu::new_stream(int device) {
  const std::lock_guard lock(state_->mutex);
  return &state_->trainers_streams.emplace_back(CUstream_st{{}, device});
}

void* FakeGpu::new_array(int device, size_t size) {
  const std::lock_guard lock(state_->mutex);
  void* const memory = state_->allocate(Kind::kDevice, size, device);
  state_->allocations[static_cast<char*>(memory)].trainers = true;
  return memory;
}

void FakeGpu::launch(CUstream_st* stream, const void* memory, size_t size, std::function<void(std::string_view)> read) {
  const std::lock_guard lock(state_->mutex);
  if (!gpu->lies_in(memory, size, {Kind::kDevice})) gpu->faults.emplace_back("a kernel got host memory");
  gpu->queue(stream, [=, access = gpu->announce(memory, size, false), body = std::move(read)] {
    std::this_thread::sleep_for(gpu->settings.kernel_delay);
    const std::lock_guard late_lock(gpu->mutex);
    gpu->perform(access);
    body({static_cast<const char*>(memory), size});
  });
}

void FakeGpu::fill(CUstream_st* stream, void* memory, std::string bytes) {
  const std::lock_guard lock(state_->mutex);
  const auto access = gpu->announce(memory, bytes.size(), true);
  gpu->queue(stream, [=, written = std::move(bytes)] {
    std::this_thread::sleep_for(gpu->settings.kernel_delay);
    const std::lock_guard late_lock(gpu->mutex);
    gpu->perform(access);
    written.copy(static_cast<char*>(memory), written.size());
  });
}

FakeGpu::Counts FakeGpu::counts() const {
  const std::lock_guard lock(state_->mutex);
  return state_->counts;
}

std::vector<std::string> FakeGpu::finish() {
  wait_for_all();
  const std::lock_guard lock(state_->mutex);
  std::vector<std::string> faults = gpu->faults;
  for (const auto& entry : gpu->allocations) {
    if (!entry.second.trainers) faults.emplace_back("leaked memory");
  }
  faults.insert(faults.end(), gpu->handles, "leaked a stream or event");
  for (const CUctx_st& context : gpu->contexts) faults.insert(faults.end(), context.holders, "leaked a context");
  if (!context_stack.empty() || capture_mode != 0) faults.emplace_back("changed the trainer's thread");
  return faults;
}

// The driver's entry points.
using cuda::DevicePointer;
using cuda::kSuccess;
using cuda::Result;

extern "C" {

Result cuInit(unsigned /*flags*/) { return gpu == nullptr ? cuda::kNoDevice : gpu->settings.start; }

Result cuDriverGetVersion(int* version) {
  *version = gpu == nullptr ? FakeGpu::Settings().version : gpu->settings.version;
  return kSuccess;
}

Result cuGetErrorName(Result result, const char** name) {
  *name = result == kInvalidValue ? "CUDA_ERROR_INVALID_VALUE" : "CUDA_ERROR_UNKNOWN";
  return kSuccess;
}

Result cuGetErrorString(Result /*result*/, const char** text) {
  *text = "a failure";
  return kSuccess;
}

Result cuDeviceGetCount(int* count) {
  *count = static_cast<int>(gpu->contexts.size());
  return kSuccess;
}

Result cuDeviceGet(int* device, int number) {
  *device = number;
  return kSuccess;
}

Result cuDeviceGetName(char* name, int size, int device) {
  std::snprintf(name, size, "Double %d", device);
  return kSuccess;
}

Result cuDeviceTotalMem_v2(size_t* bytes, int /*device*/) {
  *bytes = gpu->settings.memory;
  return kSuccess;
}

Result cuDevicePrimaryCtxRetain(CUctx_st** context, int device) {
  const std::lock_guard lock(gpu->mutex);
  *context = &gpu->contexts.at(device);
  ++(*context)->holders;
  gpu->counts.contexts.insert(device);
  return kSuccess;
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
  const std::lock_guard lock(gpu->mutex);
  if (gpu->contexts.at(device).holders == 0) return kInvalidContext;
  --gpu->contexts.at(device).holders;
  return kSuccess;
}

Result cuCtxPushCurrent_v2(CUctx_st* context) {
  context_stack.push_back(context);
  return kSuccess;
}

Result cuCtxPopCurrent_v2(CUctx_st** context) {
  if (context_stack.empty()) return kInvalidContext;
  *context = context_stack.back();
  context_stack.pop_back();
  return kSuccess;
}

Result cuCtxGetDevice(int* device) {
  if (context_stack.empty()) return kInvalidContext;
  *device = context_stack.back()->device;
  return kSuccess;
}

Result cuCtxSynchronize() {
  wait_for_all();
  return in_context([](int) { ++gpu->counts.synchronisations; });
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return kSuccess;
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  return in_context([&](int) {
    *total = gpu->settings.memory;
    *free = *total - gpu->counts.bytes;
  });
}

Result cuMemAlloc_v2(DevicePointer* memory, size_t size) {
  return in_context([&](int device) {
    ++gpu->counts.synchronisations;
    return allocate_on(device, memory, size);
  });
}

Result cuMemFree_v2(DevicePointer memory) {
  return in_context([&](int) {
    ++gpu->counts.synchronisations;
    return gpu->release(memory_at(memory), Kind::kDevice);
  });
}

Result cuMemAllocAsync(DevicePointer* memory, size_t size, CUstream_st* /*stream*/) {
  return in_context(
      [&](int device) { return gpu->settings.has_pools ? allocate_on(device, memory, size) : cuda::kNotSupported; });
}

Result cuMemFreeAsync(DevicePointer memory, CUstream_st* stream) {
  return in_context([&](int) {
    gpu->queue(stream, [memory] {
      const std::lock_guard late_lock(gpu->mutex);
      gpu->release(memory_at(memory), Kind::kDevice);
    });
  });
}

Result cuMemHostAlloc(void** memory, size_t size, unsigned /*flags*/) {
  return in_context([&](int device) { *memory = gpu->allocate(Kind::kPinned, size, device); });
}

Result cuMemFreeHost(void* memory) {
  return in_context([&](int) { return gpu->release(memory, Kind::kPinned); });
}

Result cuMemHostRegister_v2(void* memory, size_t size, unsigned /*flags*/) {
  return in_context([&](int) {
    if (!gpu->settings.can_register) return kInvalidValue;
    gpu->allocations[static_cast<const char*>(memory)] = {Kind::kRegistered, size, nullptr};
    return kSuccess;
  });
}

Result cuMemHostUnregister(void* memory) {
  return in_context([&](int) { return gpu->release(memory, Kind::kRegistered); });
}

Result cuPointerGetAttribute(void* value, int attribute, DevicePointer memory) {
  if (gpu == nullptr) return cuda::kNotInitialized;
  const std::lock_guard lock(gpu->mutex);
  if (!gpu->lies_in(memory_at(memory), 1, {Kind::kDevice, Kind::kPinned, Kind::kRegistered})) return kInvalidValue;
  const auto& allocation = std::prev(gpu->allocations.upper_bound(memory_at(memory)))->second;
  const int type = allocation.kind == Kind::kDevice ? cuda::kMemoryTypeDevice : 1;
  *static_cast<int*>(value) = attribute == cuda::kPointerMemoryType ? type : allocation.device;
  return kSuccess;
}

Result cuMemcpyHtoDAsync_v2(DevicePointer address, const void* source, size_t size, CUstream_st* stream) {
  return in_context([&](int) {
    char* const target = memory_at(address);
    if (!gpu->lies_in(source, size, {Kind::kPinned, Kind::kRegistered})) gpu->faults.emplace_back("unpinned source");
    if (!gpu->lies_in(target, size, {Kind::kDevice})) return kInvalidValue;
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
    return kSuccess;
  });
}

Result cuMemcpyDtoHAsync_v2(void* target, DevicePointer address, size_t size, CUstream_st* stream) {
  return in_context([&](int) {
    const char* const source = memory_at(address);
    if (!gpu->lies_in(source, size, {Kind::kDevice})) return kInvalidValue;
    gpu->queue(stream, [=, reading = gpu->announce(source, size, false)] {
      std::this_thread::sleep_for(gpu->settings.copy_delay);
      const std::lock_guard late_lock(gpu->mutex);
      gpu->perform(reading);
      std::memcpy(target, source, size);
    });
    return kSuccess;
  });
}

Result cuStreamCreate(CUstream_st** stream, unsigned flags) {
  return in_context([&](int device) {
    if (flags != cuda::kStreamNonBlocking) gpu->faults.emplace_back("a stream that the default stream blocks");
    ++gpu->handles;
    *stream = new CUstream_st{{}, device};
  });
}

Result cuStreamDestroy_v2(CUstream_st* stream) {
  return in_context([&](int) {
    --gpu->handles;
    delete stream;
  });
}

Result cuStreamSynchronize(CUstream_st* stream) { return wait_for(gpu->named(stream).last); }

Result cuStreamWaitEvent(CUstream_st* stream, CUevent_st* event, unsigned /*flags*/) {
  return in_context([&](int) {
    if (event->recorded.valid()) gpu->queue(stream, [recorded = event->recorded] { recorded.wait(); });
  });
}

Result cuEventCreate(CUevent_st** event, unsigned /*flags*/) {
  return in_context([&](int device) {
    ++gpu->handles;
    *event = new CUevent_st{{}, device};
  });
}

Result cuEventDestroy_v2(CUevent_st* event) {
  return in_context([&](int) {
    --gpu->handles;
    delete event;
  });
}

Result cuEventRecord(CUevent_st* event, CUstream_st* stream) {
  return in_context([&](int) {
    if (stream != nullptr && stream->device != event->device) gpu->faults.emplace_back("an event of another device");
    event->recorded = gpu->named(stream).last;
  });
}

Result cuEventSynchronize(CUevent_st* event) { return wait_for(event->recorded); }

}  // extern "C"

}  // namespace patchfeed::test
