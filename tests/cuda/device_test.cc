// The real client and CUDA path, with a real daemon, against the double of the driver.
#include <gmock/gmock.h>

#include <deque>
#include <thread>

#include "client/counting_job.h"
#include "cuda/driver_report.h"
#include "cuda/resources.h"
#include "fake_gpu.h"

namespace patchfeed::test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Device : public CountingJob, public testing::Test {
 protected:
  // Queues a kernel that appends the batch's values to `seen`.
  void consume(FakeGpu& gpu, CUstream_st* stream, const Batch& batch) {
    gpu.launch(stream, batch["x"].data(), batch["x"].bytes(), [this](std::string_view bytes) {
      for (size_t at = 0; at < bytes.size(); at += 8)
        seen.push_back(static_cast<int64_t>(decode(&bytes[at], DType::kInt64)));
    });
  }
  Index on_host() {
    Loader loader(spec(), {.address = daemon.address()});
    return run(loader);
  }

  Index seen;
};

class DeviceTiming : public Device, public testing::WithParamInterface<std::tuple<const char*, bool, bool>> {};

TEST_P(DeviceTiming, KernelsSeeEveryBatchThroughAFixedRing) {
  const auto [transport, can_register, slow_copies] = GetParam();
  FakeGpu gpu(
      {.can_register = can_register, .copy_delay = slow_copies ? 8ms : 0ms, .kernel_delay = slow_copies ? 0ms : 8ms});
  CUstream_st* stream = gpu.new_stream(1);
  {
    Loader loader(spec("batch: 3"), {.address = daemon.address(),
                                     .transport = transport,
                                     .device = "cuda:1",
                                     .prefetch = 2,
                                     .stream = stream,
                                     .on_warning = [](std::string_view) {}});
    std::optional<Batch> previous;
    for (const Batch& batch : loader) {
      EXPECT_EQ(batch["x"].device(), 1);
      consume(gpu, stream, batch);
      previous = batch;
    }
  }
  EXPECT_THAT(gpu.finish(), IsEmpty());
  EXPECT_EQ(seen, on_host());
  EXPECT_EQ(gpu.counts().allocations, 1);
  EXPECT_THAT(gpu.counts().contexts, ElementsAre(1));
}

INSTANTIATE_TEST_SUITE_P(All, DeviceTiming,
                         testing::Combine(testing::Values("shm", "grpc"), testing::Bool(), testing::Bool()));

TEST_F(Device, ANewDaemonsRingIsPinnedAndTheDeviceSlotsStay) {
  FakeGpu gpu({});
  CUstream_st* stream = gpu.new_stream(1);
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
  EXPECT_THAT(gpu.finish(), IsEmpty());
  EXPECT_EQ(seen, on_host());
  EXPECT_EQ(gpu.counts().allocations, 1);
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

TEST_F(Device, HoldingAndDroppingManyBatchesNeverWaitsForTheGpu) {
  FakeGpu gpu({.kernel_delay = 3ms});
  {
    Loader loader(spec("batch: 4"), {.address = daemon.address(), .device = "cuda:1", .prefetch = 2});
    const FakeGpu::Counts before = gpu.counts();
    std::vector<Batch> held;
    for (const Batch& batch : loader) held.push_back(batch);
    EXPECT_GT(gpu.counts().bytes, 5 * before.bytes);
    for (const Batch& batch : held) consume(gpu, nullptr, batch);
    held.clear();
    EXPECT_EQ(gpu.counts().synchronisations, before.synchronisations);
    EXPECT_EQ(gpu.counts().waits, 0);
    gpu.finish();
    // What is left is the ring, and the batches that were fetched ahead meanwhile.
    EXPECT_LE(gpu.counts().bytes, 2 * before.bytes);
  }
  EXPECT_THAT(gpu.finish(), IsEmpty());
  EXPECT_EQ(seen, on_host());
}

TEST_F(Device, HoldingTheLastFewBatchesSoonAllocatesNoMore) {
  for (const bool has_pools : {true, false}) {
    FakeGpu gpu({.has_pools = has_pools});
    seen.clear();
    {
      Loader loader(spec("batch: 2"), {.address = daemon.address(), .device = "cuda:0", .prefetch = 2});
      std::deque<Batch> held;
      for (const Batch& batch : loader) {
        consume(gpu, nullptr, held.emplace_back(batch));
        if (held.size() > 6) held.pop_front();
      }
      EXPECT_LE(gpu.counts().allocations, 7);
      EXPECT_EQ(gpu.counts().waits, 0);
    }
    EXPECT_THAT(gpu.finish(), IsEmpty());
    EXPECT_EQ(seen, on_host());
  }
}

TEST_F(Device, ThreadsThatChoseNoDeviceMakeNoContextOnGpu0) {
  FakeGpu gpu({});
  {
    Loader loader(spec(), {.address = daemon.address(), .device = "cuda:1"});
    std::optional<Batch> batch = *loader.begin();
    std::jthread([&] {
      (*batch)["x"].record_stream(gpu.new_stream(1));
      batch.reset();
    }).join();
  }
  EXPECT_THAT(gpu.finish(), IsEmpty());
  EXPECT_THAT(gpu.counts().contexts, ElementsAre(1));
}

TEST_F(Device, PlainCudaIsTheThreadsCurrentDevice) {
  FakeGpu gpu({});
  {
    const cuda::Context second(1);
    const cuda::ContextScope chosen(second);
    Loader loader(spec(), {.address = daemon.address(), .device = "cuda"});
    EXPECT_EQ((*loader.begin())["x"].device(), 1);
  }
  EXPECT_THAT(gpu.finish(), IsEmpty());
  EXPECT_THAT(gpu.counts().contexts, ElementsAre(1));
}

TEST_F(Device, StagingIsReportedOnceWithItsCause) {
  for (const bool can_register : {true, false}) {
    const FakeGpu gpu({.can_register = can_register});
    std::vector<std::string> warnings;
    const auto note = [&](std::string_view message) {
      if (!message.starts_with("lost")) warnings.emplace_back(message);
    };
    Loader loader(spec(), {.address = daemon.address(), .device = "cuda:0", .prefetch = 2, .on_warning = note});
    EXPECT_EQ(warnings.size(), can_register ? 0 : 1);
    daemon.kill();
    daemon.start();
    EXPECT_EQ(std::ranges::distance(loader.begin(), Loader::end()), 13);
    if (can_register) continue;
    EXPECT_THAT(warnings, ElementsAre(AllOf(HasSubstr("staging"), HasSubstr("CUDA_ERROR_INVALID_VALUE"))));
  }
}

TEST_F(Device, ARecordedStreamIsFencedToo) {
  FakeGpu gpu({.copy_delay = 2ms, .kernel_delay = 6ms});
  CUstream_st* side = gpu.new_stream(0);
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

TEST_F(Device, ADriverThatCannotServeIsNamedAndOnlyTheGpuIsRefused) {
  const auto refused = [&](const FakeGpu::Settings& settings, const char* cause, const char* remedy) {
    const FakeGpu gpu(settings);
    EXPECT_TRUE(fails(ErrorCode::kDevice, {cause, remedy, "leave device unset"},
                      [&] { Loader(spec(), {.device = "cuda:0"}); }));
    EXPECT_THAT(report_driver().problem, HasSubstr(cause));
    EXPECT_EQ(on_host().size(), 100);
  };
  refused({.version = 11080}, "CUDA 11.8", "driver 525");
  refused({.start = cuda::kNoDevice}, "no GPU", "CUDA_VISIBLE_DEVICES");
  refused({.start = cuda::kStubLibrary}, "stub", "LD_LIBRARY_PATH");
  refused({.start = cuda::kDriverMismatch}, "does not start", "rebooted");
}

TEST(DriverReport, NamesTheVersionAndTheGpusWithoutAContext) {
  const FakeGpu gpu({.version = 12040, .memory = 1000});
  const DriverReport report = report_driver();
  EXPECT_EQ(report.cuda_version, "12.4");
  EXPECT_EQ(report.problem, "");
  EXPECT_THAT(report.gpus, ElementsAre(testing::FieldsAre("Double 0", 1000), testing::FieldsAre("Double 1", 1000)));
  EXPECT_THAT(gpu.counts().contexts, IsEmpty());
}

// The checks above mean something only if the double catches these.
TEST(Double, CatchesEachKindOfMistake) {
  FakeGpu gpu({.copy_delay = 100ms, .kernel_delay = 0ms});
  const cuda::Driver& driver = cuda::driver();
  cuda::DevicePointer unused = 0;
  driver.allocate(&unused, 64);
  const cuda::Context context(0);
  CUctx_st* handle = nullptr;
  driver.context_retain(&handle, 0);
  driver.context_push(handle);
  driver.allocate(&unused, 64);
  cuda::Stream copies = cuda::new_stream();
  void* const device = gpu.new_array(0, 64);
  void* pinned = nullptr;
  driver.host_allocate(&pinned, 64, 0);
  const std::array<char, 8> pageable{};
  driver.copy_to_device(cuda::address_of(device), pageable.data(), 8, copies.get());
  driver.copy_to_device(cuda::address_of(device), pinned, 64, copies.get());
  gpu.launch(nullptr, device, 64, [&](std::string_view) { *static_cast<char*>(pinned) = 1; });
  driver.host_free(pinned);
  driver.copy_to_device(cuda::address_of(device), pageable.data(), 8, gpu.new_stream(0));
  const std::vector<std::string> faults = gpu.finish();
  for (const char* fault :
       {"unpinned source", "early reuse of host memory", "early reuse of device memory", "a kernel ran before its copy",
        "released memory in use", "leaked memory", "leaked a stream or event", "leaked a context",
        "a call without a context", "changed the trainer's thread", "a call that would spoil a graph's capture"}) {
    EXPECT_THAT(faults, Contains(fault));
  }
  copies.reset();
  driver.context_pop(&handle);
}

}  // namespace
}  // namespace patchfeed::test
