#include "device_ring.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "runtime.h"

namespace patchfeed {
namespace {

using cuda::check;
using cuda::succeeded;

cuda::DeviceMemory allocate(int64_t bytes, const std::string& what, const std::string& remedy) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (succeeded(status)) return cuda::DeviceMemory(static_cast<std::byte*>(memory));
  if (status != cudaErrorMemoryAllocation) check(status, "cudaMalloc");
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  throw Error(ErrorCode::kResources, "device: " + what + " needs " + std::to_string(bytes) + " bytes, but " +
                                         std::to_string(free) + " of the GPU's " + std::to_string(total) +
                                         " are free; " + remedy);
}

}  // namespace

class DeviceSlots {
 public:
  // Device memory, and the events that must complete before it is written or freed.
  struct Slot {
    std::byte* data = nullptr;
    std::vector<cuda::Event> fences;

    void wait_on_host() const {
      for (const cuda::Event& fence : fences) succeeded(cudaEventSynchronize(fence.get()));
    }
  };

  DeviceSlots(int device, int64_t slot_bytes, int slots)
      : device_(device),
        slot_bytes_(slot_bytes),
        memory_(allocate(slot_bytes * slots, "a ring of " + std::to_string(slots) + " batches",
                         "lower batch or prefetch")) {
    for (int i = 0; i < slots; ++i) free_.push_back({memory_.get() + i * slot_bytes, {}});
  }
  DeviceSlots(const DeviceSlots&) = delete;
  DeviceSlots& operator=(const DeviceSlots&) = delete;
  ~DeviceSlots() {
    const cuda::DeviceScope scope(device_);
    for (const Slot& slot : free_) slot.wait_on_host();
    free_.clear();
    memory_.reset();
  }

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] int64_t slot_bytes() const { return slot_bytes_; }

  // The slot that has been free longest, whose fences are the likeliest to have passed.
  std::optional<Slot> take() {
    const std::lock_guard lock(mutex_);
    if (free_.empty()) return std::nullopt;
    Slot slot = std::move(free_.front());
    free_.pop_front();
    return slot;
  }

  void give_back(Slot slot) {
    const std::lock_guard lock(mutex_);
    free_.push_back(std::move(slot));
  }

 private:
  int device_;
  int64_t slot_bytes_;
  cuda::DeviceMemory memory_;
  std::mutex mutex_;
  std::deque<Slot> free_;
};

namespace {

using Slot = DeviceSlots::Slot;

class CudaBatch final : public DeviceBatch {
 public:
  CudaBatch(std::shared_ptr<DeviceSlots> pool, int64_t bytes) : pool_(std::move(pool)) {
    if (std::optional<Slot> slot = pool_->take()) {
      slot_ = std::move(*slot);
    } else {
      own_memory_ = allocate(bytes, "another batch beside those that you hold", "hold fewer batches");
      slot_.data = own_memory_.get();
    }
  }

  ~CudaBatch() override {
    const cuda::DeviceScope scope(pool_->device());
    // A dropped tensor's kernels may still be running.
    for (cudaStream_t stream : streams_) {
      try {
        slot_.fences.push_back(cuda::record_event(stream));
      } catch (const Error&) {
        succeeded(cudaDeviceSynchronize());
      }
    }
    if (own_memory_) {
      slot_.wait_on_host();
      own_memory_.reset();
    } else {
      pool_->give_back(std::move(slot_));
    }
  }

  cuda::Event copy_from(std::span<const std::byte> pinned, cudaStream_t stream) {
    for (const cuda::Event& fence : slot_.fences)
      check(cudaStreamWaitEvent(stream, fence.get(), 0), "cudaStreamWaitEvent");
    check(cudaMemcpyAsync(slot_.data, pinned.data(), pinned.size(), cudaMemcpyHostToDevice, stream), "cudaMemcpyAsync");
    copied_ = cuda::record_event(stream);
    slot_.fences = {copied_};
    return copied_;
  }

  [[nodiscard]] std::byte* data() const override { return slot_.data; }
  [[nodiscard]] int device() const override { return pool_->device(); }

  void use_on(void* stream) override {
    auto* const consumer = static_cast<cudaStream_t>(stream);
    const std::lock_guard lock(mutex_);
    if (std::ranges::find(streams_, consumer) != streams_.end()) return;
    const cuda::DeviceScope scope(pool_->device());
    check(cudaStreamWaitEvent(consumer, copied_.get(), 0), "cudaStreamWaitEvent");
    streams_.push_back(consumer);
  }

 private:
  std::shared_ptr<DeviceSlots> pool_;
  cuda::DeviceMemory own_memory_;
  Slot slot_;
  cuda::Event copied_;
  std::mutex mutex_;
  std::vector<cudaStream_t> streams_;
};

// Drops each host lease when its copy has ended. A thread, since a stream's host callback would stall the copies.
class LeaseKeeper {
 public:
  explicit LeaseKeeper(int device) : thread_([this, device] { run(device); }) {}
  ~LeaseKeeper() {
    const std::lock_guard lock(mutex_);
    finishing_ = true;
    changed_.notify_one();
  }

  void hold(std::shared_ptr<const void> lease, cuda::Event until) {
    const std::lock_guard lock(mutex_);
    queue_.emplace_back(std::move(lease), std::move(until));
    changed_.notify_one();
  }

 private:
  void run(int device) {
    succeeded(cuda::adopt_thread(device));
    while (true) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return finishing_ || !queue_.empty(); });
      if (queue_.empty()) return;
      const auto held = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      // A failure here is sticky, so the next upload reports it.
      succeeded(cudaEventSynchronize(held.second.get()));
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<std::shared_ptr<const void>, cuda::Event>> queue_;
  bool finishing_ = false;
  std::jthread thread_;
};

class CudaRing final : public DeviceRing {
 public:
  CudaRing(std::shared_ptr<DeviceSlots> pool, std::span<std::byte> host_ring)
      : pool_(std::move(pool)), keeper_(pool_->device()) {
    // Non-blocking, so that the legacy default stream's kernels do not hold the copies up.
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    stream_.reset(stream);
    if (succeeded(cudaHostRegister(host_ring.data(), host_ring.size(), cudaHostRegisterPortable))) {
      registration_.reset(host_ring.data());
      return;
    }
    const int64_t slot_bytes = pool_->slot_bytes();
    for (int i = 0; i < kStagingBuffers; ++i) {
      void* memory = nullptr;
      if (!succeeded(cudaHostAlloc(&memory, slot_bytes, cudaHostAllocPortable))) {
        throw Error(ErrorCode::kResources, "device: cannot pin " + std::to_string(kStagingBuffers * slot_bytes) +
                                               " bytes of host memory; lower batch, or raise ulimit -l");
      }
      staging_.push_back({cuda::PinnedMemory(static_cast<std::byte*>(memory)), nullptr});
    }
  }

  ~CudaRing() override {
    const cuda::DeviceScope scope(pool_->device());
    succeeded(cudaStreamSynchronize(stream_.get()));
    staging_.clear();
    registration_.reset();
    stream_.reset();
  }

  std::unique_ptr<DeviceBatch> upload(std::span<const std::byte> bytes, std::shared_ptr<const void> lease) override {
    check(cuda::adopt_thread(pool_->device()), "cudaSetDevice");
    auto batch = std::make_unique<CudaBatch>(pool_, std::ssize(bytes));
    if (pinned_in_place()) {
      keeper_.hold(std::move(lease), batch->copy_from(bytes, stream_.get()));
      return batch;
    }
    Staging& staging = staging_[uploads_++ % staging_.size()];
    if (staging.read) check(cudaEventSynchronize(staging.read.get()), "cudaEventSynchronize");
    std::memcpy(staging.memory.get(), bytes.data(), bytes.size());
    staging.read = batch->copy_from({staging.memory.get(), bytes.size()}, stream_.get());
    return batch;
  }

  [[nodiscard]] bool pinned_in_place() const override { return registration_ != nullptr; }

 private:
  // One is filled while the other is copied.
  static constexpr int kStagingBuffers = 2;
  struct Staging {
    cuda::PinnedMemory memory;
    cuda::Event read;
  };

  std::shared_ptr<DeviceSlots> pool_;
  cuda::Stream stream_;
  cuda::Registration registration_;
  std::vector<Staging> staging_;
  size_t uploads_ = 0;
  LeaseKeeper keeper_;
};

}  // namespace

int require_device(int device) {
  int count = 0;  // left unwritten when there is no driver
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (!succeeded(status) || count == 0) {
    throw Error(ErrorCode::kDevice,
                std::string("device: no usable NVIDIA driver or GPU (") + cudaGetErrorString(status) +
                    "); install or update the driver, or leave device unset for batches in host memory");
  }
  if (device < 0) check(cudaGetDevice(&device), "cudaGetDevice");
  if (device >= count) {
    throw Error(ErrorCode::kDevice, "device: there is no cuda:" + std::to_string(device) +
                                        "; choose cuda:0 to cuda:" + std::to_string(count - 1));
  }
  return device;
}

std::shared_ptr<DeviceSlots> allocate_device_slots(int device, int64_t slot_bytes, int slots) {
  check(cuda::adopt_thread(device), "cudaSetDevice");
  return std::make_shared<DeviceSlots>(device, slot_bytes, slots);
}

std::unique_ptr<DeviceRing> open_device_ring(const std::shared_ptr<DeviceSlots>& slots,
                                             std::span<std::byte> host_ring) {
  check(cuda::adopt_thread(slots->device()), "cudaSetDevice");
  return std::make_unique<CudaRing>(slots, host_ring);
}

}  // namespace patchfeed
