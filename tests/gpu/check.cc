// Runs the client's CUDA path on a real GPU, from a sealed memfd like the daemon's. Exits 77 where there is no GPU.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <thread>

#include "device_ring.h"
#include "kernels.h"
#include "runtime.h"

namespace {

using patchfeed::cuda::check;
using Clock = std::chrono::steady_clock;

constexpr int kSlots = 4;
constexpr size_t kSlotBytes = size_t{16} << 20;
constexpr size_t kWords = kSlotBytes / 4;
constexpr int kSkipped = 77;

// Stands in for the daemon and the feed.
class Host {
 public:
  Host() {
    const int ring = memfd_create("ring", MFD_ALLOW_SEALING);
    if (ftruncate(ring, kSlots * kSlotBytes) != 0 || fcntl(ring, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
      throw std::runtime_error("cannot make a memfd");
    }
    void* memory = mmap(nullptr, kSlots * kSlotBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, ring, 0);
    if (memory == MAP_FAILED) throw std::runtime_error("cannot map the memfd");
    close(ring);
    bytes_ = {static_cast<std::byte*>(memory), kSlots * kSlotBytes};
    ring_ = patchfeed::open_device_ring(patchfeed::allocate_device_slots(0, kSlotBytes, kSlots), bytes_);
  }

  [[nodiscard]] bool pinned_in_place() const { return ring_->pinned_in_place(); }

  // With `fill`, the batch's words count up from its number.
  std::unique_ptr<patchfeed::DeviceBatch> upload(uint32_t number, bool fill) {
    std::atomic<bool>& leased = leased_.at(number % kSlots);
    while (leased.exchange(true)) std::this_thread::yield();
    const std::span<std::byte> slot = bytes_.subspan(number % kSlots * kSlotBytes, kSlotBytes);
    auto* words = reinterpret_cast<uint32_t*>(slot.data());
    if (fill) std::iota(words, words + kWords, number);
    return ring_->upload(slot, std::shared_ptr<const void>(words, [&leased](const void*) { leased = false; }));
  }

 private:
  std::span<std::byte> bytes_;
  std::array<std::atomic<bool>, kSlots> leased_{};
  std::unique_ptr<patchfeed::DeviceRing> ring_;
};

patchfeed::cuda::Stream new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream), "cudaStreamCreate");
  return patchfeed::cuda::Stream(stream);
}

// The consumer lags, and drops each batch while its kernels are still queued.
bool bytes_are_equal(Host& host) {
  const auto stream = new_stream();
  unsigned* wrong = nullptr;
  check(cudaMalloc(reinterpret_cast<void**>(&wrong), sizeof *wrong), "cudaMalloc");
  const auto count_wrong = [&](uint32_t batches, uint32_t shift) {
    check(cudaMemset(wrong, 0, sizeof *wrong), "cudaMemset");
    for (uint32_t number = 0; number < batches; ++number) {
      const auto batch = host.upload(number, true);
      batch->use_on(stream.get());
      launch_delay(stream.get(), number % 2 == 0 ? 0 : 20'000);
      launch_compare(stream.get(), batch->data(), kWords, number + shift, wrong);
      check(cudaGetLastError(), "a kernel launch");
    }
    unsigned count = 0;
    check(cudaMemcpy(&count, wrong, sizeof count, cudaMemcpyDeviceToHost), "cudaMemcpy");
    return count;
  };
  return count_wrong(1, 1) == kWords && count_wrong(64, 0) == 0;
}

bool copy_overlaps_a_kernel(Host& host) {
  cudaStream_t observer = nullptr;
  check(cudaStreamCreateWithFlags(&observer, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  // On the legacy default stream, which blocks the most.
  launch_delay(nullptr, 500'000);
  const auto batch = host.upload(0, false);
  batch->use_on(observer);
  check(cudaStreamSynchronize(observer), "cudaStreamSynchronize");
  const bool kernel_still_runs = cudaStreamQuery(nullptr) == cudaErrorNotReady;
  (void)cudaGetLastError();
  check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  return kernel_still_runs;
}

template <typename Copy>
double gigabytes_per_second(const Copy& copy) {
  constexpr uint32_t kCopies = 200;
  const Clock::time_point start = Clock::now();
  for (uint32_t number = 0; number < kCopies; ++number) copy(number);
  check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  return kCopies * kSlotBytes / 1e9 / std::chrono::duration<double>(Clock::now() - start).count();
}

void report_speed(Host& host) {
  const auto stream = new_stream();
  void* pinned = nullptr;
  void* device = nullptr;
  check(cudaHostAlloc(&pinned, kSlotBytes, cudaHostAllocDefault), "cudaHostAlloc");
  check(cudaMalloc(&device, kSlotBytes), "cudaMalloc");
  const double bare = gigabytes_per_second([&](uint32_t) {
    check(cudaMemcpyAsync(device, pinned, kSlotBytes, cudaMemcpyHostToDevice, stream.get()), "cudaMemcpyAsync");
  });
  const double ours = gigabytes_per_second([&](uint32_t number) { host.upload(number, false)->use_on(stream.get()); });
  std::printf("speed: %.1f GB/s, beside %.1f GB/s for a bare pinned cudaMemcpyAsync (%.2f)\n", ours, bare, ours / bare);
}

}  // namespace

int main() {
  try {
    patchfeed::require_device(0);
  } catch (const patchfeed::Error& error) {
    std::printf("SKIPPED: %s\n", error.what());
    return kSkipped;
  }
  try {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, 0), "cudaGetDeviceProperties");
    Host host;
    std::printf("%s; the ring is %s\n", properties.name, host.pinned_in_place() ? "pinned in place" : "staged");
    const bool equal = bytes_are_equal(host);
    std::printf("bytes equal: %s\n", equal ? "yes" : "NO");
    const bool overlaps = copy_overlaps_a_kernel(host);
    std::printf("a copy overlaps a kernel: %s\n", overlaps ? "yes" : "NO");
    report_speed(host);
    return equal && overlaps ? 0 : 1;
  } catch (const std::exception& error) {
    std::printf("FAILED: %s\n", error.what());
    return 1;
  }
}
