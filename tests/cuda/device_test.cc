// The real client and CUDA path, with a real daemon, against the double.
#include <gmock/gmock.h>

#include <future>

#include "client/counting_job.h"
#include "fake_gpu.h"

namespace patchfeed::test {
namespace {

using namespace std::chrono_literals;
using testing::Contains;
using testing::IsEmpty;

class Device : public CountingJob, public testing::Test {
 protected:
  // Queues a kernel that appends the batch's values to `seen`.
  void consume(FakeGpu& gpu, cudaStream_t stream, const Batch& batch) {
    gpu.launch(stream, batch["x"].data(), batch["x"].bytes(), [this](std::string_view bytes) {
      for (size_t at = 0; at < bytes.size(); at += 8)
        seen.push_back(static_cast<int64_t>(decode(&bytes[at], DType::kInt64)));
    });
  }
  Index on_host() {
    Loader loader(spec(), {.address = daemon.address()});
    return run(loader);
  }
  static cudaStream_t new_stream(int device) {
    cudaStream_t stream = nullptr;
    cudaSetDevice(device);
    cudaStreamCreateWithFlags(&stream, 0);
    cudaSetDevice(0);
    return stream;
  }

  Index seen;
};

class DeviceTiming : public Device, public testing::WithParamInterface<std::tuple<const char*, bool, bool>> {};

TEST_P(DeviceTiming, KernelsSeeEveryBatchThroughAFixedRing) {
  const auto [transport, can_register, slow_copies] = GetParam();
  FakeGpu gpu(
      {.can_register = can_register, .copy_delay = slow_copies ? 8ms : 0ms, .kernel_delay = slow_copies ? 0ms : 8ms});
  cudaStream_t stream = new_stream(1);
  {
    Loader loader(
        spec("batch: 3"),
        {.address = daemon.address(), .transport = transport, .device = "cuda:1", .prefetch = 2, .stream = stream});
    std::optional<Batch> previous;
    for (const Batch& batch : loader) {
      EXPECT_EQ(batch["x"].device(), 1);
      consume(gpu, stream, batch);
      previous = batch;
    }
  }
  cudaStreamDestroy(stream);
  EXPECT_THAT(gpu.finish(), IsEmpty());
  EXPECT_EQ(seen, on_host());
  EXPECT_EQ(gpu.allocations_made(), 1);
  int device = -1;
  cudaGetDevice(&device);
  EXPECT_EQ(device, 0);
}

INSTANTIATE_TEST_SUITE_P(All, DeviceTiming,
                         testing::Combine(testing::Values("shm", "grpc"), testing::Bool(), testing::Bool()));

TEST_F(Device, ANewDaemonsRingIsPinnedAndTheDeviceSlotsStay) {
  FakeGpu gpu({});
  cudaStream_t stream = new_stream(1);
  {
    Loader loader(spec("batch: 3"), {.address = daemon.address(), .device = "cuda:1", .prefetch = 2, .stream = stream});
    int steps = 0;
    for (const Batch& batch : loader) {
      consume(gpu, stream, batch);
      if (++steps % 10 != 0) continue;
      daemon.kill();
      daemon.start();
    }
  }
  cudaStreamDestroy(stream);
  EXPECT_THAT(gpu.finish(), IsEmpty());
  EXPECT_EQ(seen, on_host());
  EXPECT_EQ(gpu.allocations_made(), 1);
}

TEST_F(Device, HeldBatchesGetTheirOwnMemoryAndOutliveTheLoader) {
  FakeGpu gpu({});
  std::vector<Batch> held;
  {
    Loader loader(spec("batch: 4"), {.address = daemon.address(), .device = "cuda", .prefetch = 2});
    for (const Batch& batch : loader) held.push_back(batch);
  }
  for (const Batch& batch : held) consume(gpu, nullptr, batch);
  held.clear();
  EXPECT_THAT(gpu.finish(), IsEmpty());
  EXPECT_EQ(seen, on_host());
}

TEST_F(Device, ARecordedStreamIsFencedToo) {
  FakeGpu gpu({.copy_delay = 2ms, .kernel_delay = 6ms});
  cudaStream_t side = new_stream(0);
  {
    Loader loader(spec("batch: 4"), {.address = daemon.address(), .device = "cuda:0", .prefetch = 1});
    loader.seek(7, 3);
    loader.begin();
    loader.set_epoch(0);
    for (const Batch& batch : loader) {
      batch["x"].record_stream(side);
      consume(gpu, side, batch);
    }
  }
  cudaStreamDestroy(side);
  EXPECT_THAT(gpu.finish(), IsEmpty());
  EXPECT_EQ(seen, on_host());
}

TEST_F(Device, ARingThatDoesNotFitIsRefusedWithTheBytes) {
  FakeGpu gpu({.memory = 10000});
  const std::string needed = "needs " + std::to_string(4 * sysconf(_SC_PAGESIZE)) + " bytes";
  EXPECT_TRUE(fails(ErrorCode::kResources, {needed, "10000", "lower batch"},
                    [&] { Loader(spec(), {.address = daemon.address(), .device = "cuda:0", .prefetch = 2}); }));
  EXPECT_TRUE(fails(ErrorCode::kDevice, {"no cuda:2"}, [&] { Loader(spec(), {.device = "cuda:2"}); }));
  EXPECT_THAT(gpu.finish(), IsEmpty());
}

TEST_F(Device, WithoutADriverOnlyTheGpuIsRefused) {
  const FakeGpu gpu({.has_driver = false});
  EXPECT_TRUE(
      fails(ErrorCode::kDevice, {"driver", "leave device unset"}, [&] { Loader(spec(), {.device = "cuda:0"}); }));
  EXPECT_EQ(on_host().size(), 100);
}

// The checks above mean something only if the double catches these.
TEST(Double, CatchesEachKindOfMistake) {
  FakeGpu gpu({.copy_delay = 100ms, .kernel_delay = 0ms});
  cudaStream_t copies = nullptr;
  cudaStreamCreateWithFlags(&copies, 0);
  void* device = nullptr;
  void* pinned = nullptr;
  cudaMalloc(&device, 64);
  cudaHostAlloc(&pinned, 64, 0);
  const std::array<char, 8> pageable{};
  cudaMemcpyAsync(device, pageable.data(), 8, cudaMemcpyHostToDevice, copies);
  cudaMemcpyAsync(device, pinned, 64, cudaMemcpyHostToDevice, copies);
  gpu.launch(nullptr, device, 64, [&](std::string_view) { *static_cast<char*>(pinned) = 1; });
  cudaFreeHost(pinned);

  cudaStream_t impatient = nullptr;
  cudaStreamCreateWithFlags(&impatient, 0);
  cudaMemcpyAsync(device, pageable.data(), 8, cudaMemcpyHostToDevice, impatient);
  const std::vector<std::string> faults = gpu.finish();
  for (const char* fault :
       {"unpinned source", "early reuse of host memory", "early reuse of device memory", "a kernel ran before its copy",
        "released memory in use", "leaked memory", "leaked a stream or event"}) {
    EXPECT_THAT(faults, Contains(fault));
  }
  cudaStreamDestroy(copies);
  cudaStreamDestroy(impatient);
}

}  // namespace
}  // namespace patchfeed::test
