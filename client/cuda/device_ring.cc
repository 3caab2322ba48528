#include "device_ring.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <new>
#include <thread>
#include <tuple>
#include <vector>

#include "device_slots.h"
#include "patchfeed/error.h"

namespace patchfeed {
namespace {

using cuda::driver;

class CudaBatch final : public DeviceBatch {
 public:
  CudaBatch(std::shared_ptr<DeviceSlots> pool, CUstream_st* stream)
      : pool_(std::move(pool)), slot_(pool_->take(stream)) {}

  ~CudaBatch() override {
    if (pool_->in_forked_child()) {
      // The child leaves the parent's handles alone, by never letting go of them.
      std::ignore = new (std::nothrow) std::tuple(std::move(pool_), std::move(slot_), std::move(copied_));
      return;
    }
    const cuda::ContextScope scope(pool_->context());
    // A dropped tensor's kernels may still be running.
    for (CUstream_st* stream : streams_) {
      try {
        slot_.fences.push_back(cuda::record_event(stream));
      } catch (const Error&) {
        driver().context_synchronize();
      }
    }
    copied_.reset();
    pool_->give_back(std::move(slot_));
  }

  cuda::Event copy_from(std::span<const std::byte> pinned, CUstream_st* stream) {
    for (const cuda::Event& fence : slot_.fences) driver().stream_wait.or_throw(stream, fence.get(), 0);
    driver().copy_to_device.or_throw(slot_.address, pinned.data(), pinned.size(), stream);
    copied_ = cuda::record_event(stream);
    slot_.fences = {copied_};
    return copied_;
  }

  [[nodiscard]] std::byte* data() const override {
    return reinterpret_cast<std::byte*>(slot_.address);  // NOLINT(performance-no-int-to-ptr): the driver's own type
  }
  [[nodiscard]] int device() const override { return pool_->context().number(); }

  void use_on(void* stream) override {
    auto* const consumer = static_cast<CUstream_st*>(stream);
    const std::lock_guard lock(mutex_);
    if (std::ranges::find(streams_, consumer) != streams_.end()) return;
    const cuda::ContextScope scope(pool_->context());
    driver().stream_wait.or_throw(consumer, copied_.get(), 0);
    streams_.push_back(consumer);
  }

 private:
  std::shared_ptr<DeviceSlots> pool_;
  DeviceSlots::Slot slot_;
  cuda::Event copied_;
  std::mutex mutex_;
  std::vector<CUstream_st*> streams_;
};

// Drops each host lease when its copy has ended. A thread, since a stream's host callback would stall the copies.
class LeaseKeeper {
 public:
  explicit LeaseKeeper(const cuda::Context& context) : thread_([this, &context] { run(context); }) {}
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
  void run(const cuda::Context& context) {
    const cuda::ContextScope scope(context);
    while (true) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return finishing_ || !queue_.empty(); });
      if (queue_.empty()) return;
      const auto held = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      // A failure here is sticky, so the next upload reports it.
      driver().event_synchronize(held.second.get());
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
      : pool_(std::move(pool)), stream_(cuda::new_stream()), keeper_(pool_->context()) {
    const cuda::Result result = driver().host_register(host_ring.data(), host_ring.size(), cuda::kHostPortable);
    if (result == cuda::kSuccess) {
      registration_.reset(host_ring.data());
      return;
    }
    staging_cause_ = cuda::describe(result);
    const int64_t slot_bytes = pool_->slot_bytes();
    for (int i = 0; i < kStagingBuffers; ++i) {
      void* memory = nullptr;
      if (const cuda::Result pinning = driver().host_allocate(&memory, slot_bytes, cuda::kHostPortable)) {
        throw Error(ErrorCode::kResources, "device: cannot pin " + std::to_string(kStagingBuffers * slot_bytes) +
                                               " bytes of host memory (" + cuda::describe(pinning) +
                                               "); lower batch, or give the job more memory");
      }
      staging_.push_back({cuda::PinnedMemory(static_cast<std::byte*>(memory)), nullptr});
    }
  }

  ~CudaRing() override {
    const cuda::ContextScope scope(pool_->context());
    driver().stream_synchronize(stream_.get());
    staging_.clear();
    registration_.reset();
    stream_.reset();
  }

  std::unique_ptr<DeviceBatch> upload(std::span<const std::byte> bytes, std::shared_ptr<const void> lease) override {
    const cuda::ContextScope scope(pool_->context());
    auto batch = std::make_unique<CudaBatch>(pool_, stream_.get());
    if (registration_) {
      keeper_.hold(std::move(lease), batch->copy_from(bytes, stream_.get()));
      return batch;
    }
    Staging& staging = staging_[uploads_++ % staging_.size()];
    if (staging.read) driver().event_synchronize.or_throw(staging.read.get());
    std::memcpy(staging.memory.get(), bytes.data(), bytes.size());
    staging.read = batch->copy_from({staging.memory.get(), bytes.size()}, stream_.get());
    return batch;
  }

  [[nodiscard]] const std::string& staging_cause() const override { return staging_cause_; }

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
  std::string staging_cause_;
  std::vector<Staging> staging_;
  size_t uploads_ = 0;
  LeaseKeeper keeper_;
};

}  // namespace

int require_device(int device) {
  const int count = cuda::usable_devices();
  if (device >= count) {
    throw Error(ErrorCode::kDevice, "device: there is no cuda:" + std::to_string(device) +
                                        "; choose cuda:0 to cuda:" + std::to_string(count - 1));
  }
  if (device >= 0) return device;
  // As in the CUDA runtime, a thread that has no context is on the first device.
  int current = 0;
  if (driver().context_device(&current) != cuda::kSuccess) return 0;
  for (int number = 0; number < count; ++number) {
    driver().device_get.or_throw(&device, number);
    if (device == current) return number;
  }
  return 0;
}

std::shared_ptr<DeviceSlots> allocate_device_slots(int device, int64_t slot_bytes, int slots) {
  return std::make_shared<DeviceSlots>(device, slot_bytes, slots);
}

std::unique_ptr<DeviceRing> open_device_ring(const std::shared_ptr<DeviceSlots>& slots,
                                             std::span<std::byte> host_ring) {
  const cuda::ContextScope scope(slots->context());
  return std::make_unique<CudaRing>(slots, host_ring);
}

}  // namespace patchfeed
