#include <dlpack/dlpack.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "client/counting_job.h"

namespace patchfeed::test {
namespace {

class Streaming : public CountingJob, public testing::TestWithParam<const char*> {
 protected:
  Loader open(const std::string& rest = "batch: 8", int64_t rank = 0, int64_t world = 1) {
    return Loader(spec(rest), {.address = daemon.address(), .transport = GetParam(), .rank = rank, .world = world});
  }
  Index epoch(int64_t number) {
    Loader loader = open();
    loader.set_epoch(number);
    return run(loader);
  }
  static Index part(const Index& all, int64_t first, int64_t end) { return {all.begin() + first, all.begin() + end}; }
};

TEST_P(Streaming, EachLoopIsTheNextEpochEvenAfterABreak) {
  Loader loader = open();
  EXPECT_EQ(loader.size(), 13);
  EXPECT_EQ(loader.subjects(), std::vector<std::string>{"line"});
  EXPECT_EQ(run(loader), epoch(0));
  EXPECT_EQ(run(loader, 2), part(epoch(1), 0, 16));
  EXPECT_EQ(run(loader, 13), epoch(2));
  EXPECT_EQ(run(loader), epoch(3));
  EXPECT_NE(epoch(0), epoch(1));
  loader.seek(1, 11);
  EXPECT_EQ(run(loader), part(epoch(1), 88, 100));
  EXPECT_TRUE(fails(ErrorCode::kUsage, {"13 steps"}, [&] { loader.seek(0, 13); }));
}

TEST_P(Streaming, DropLeavesOutTheLastStep) {
  Loader loader = open("batch: 8\nlast_batch: drop");
  EXPECT_EQ(run(loader), part(epoch(0), 0, 96));
  EXPECT_TRUE(fails(ErrorCode::kSpec, {"last_batch", "nothing"}, [&] { open("batch: 101\nlast_batch: drop"); }));
  EXPECT_TRUE(fails(ErrorCode::kSpec, {"last_batch", "pad or drop"}, [&] { open("last_batch: short", 0, 2); }));
}

TEST_P(Streaming, StateResumesUnderOtherRanksAndBatchSize) {
  Loader before = open("batch: 3", 1, 4);
  before.set_epoch(5);
  run(before, 2);
  const std::string state = before.state_dict();

  Loader after = open("batch: 7");
  after.load_state_dict(state);
  after.set_epoch(5);
  EXPECT_EQ(after.state_dict(), state);
  EXPECT_EQ(run(after), part(epoch(5), 24, 100));
  Loader later = open();
  later.load_state_dict(after.state_dict());
  EXPECT_EQ(run(later), epoch(6));
}

// As the first release saved it.
constexpr const char* kReleasedState = R"({"version": 1, "epoch": 2, "consumed": 24, "digests": {
  "fields": "1a43d33340dec4431d2fc05fb6cca8b9",
  "sampler": "67010878d00c44f8d2b685be62062c6e",
  "seed": "610222482ee5702967a9d51b2ecb6ffb",
  "subjects": "2bf56c74c1f9d3d09cc76453d82afa82",
  "transforms": "00000000000000000000000000000000"}})";

TEST_P(Streaming, ReleasedStateStillLoads) {
  Loader loader = open();
  loader.load_state_dict(kReleasedState);
  EXPECT_EQ(run(loader), part(epoch(2), 24, 100));
}

TEST_P(Streaming, ForeignStateIsRefusedByWhatDiffers) {
  const auto load = [&](const Spec& other, const std::string& state = kReleasedState) {
    return [=, this] { Loader(other, {.address = daemon.address()}).load_state_dict(state); };
  };
  EXPECT_TRUE(fails(ErrorCode::kState, {"other seed;"}, load(spec("seed: 1"))));
  EXPECT_TRUE(fails(ErrorCode::kState, {"other sampler;"}, load(spec("", "{kind: dense, shuffle: false}"))));
  EXPECT_TRUE(fails(ErrorCode::kState, {"version 9"}, load(spec(), R"({"version": 9})")));
  EXPECT_TRUE(fails(ErrorCode::kState, {"not a loader's state"}, load(spec(), "[")));
  scratch.write("line.npy", Array::counting({101}, DType::kInt64).npy());
  EXPECT_TRUE(fails(ErrorCode::kState, {"other subjects;"}, load(spec())));
}

TEST_P(Streaming, HeldBatchesStayIntactBeyondTheLoader) {
  std::vector<Batch> held;
  {
    Loader loader = open("batch: 2");
    for (const Batch& batch : loader) held.push_back(batch);
    run(loader);
  }
  Index all;
  for (const Batch& batch : held)
    all.insert(all.end(), batch["x"].values<int64_t>().begin(), batch["x"].values<int64_t>().end());
  EXPECT_EQ(all, epoch(0));
}

TEST_P(Streaming, AnOrdinaryLoopReusesTheRing) {
  Loader loader(spec("batch: 1"), {.address = daemon.address(), .transport = GetParam(), .prefetch = 2});
  std::set<const char*> addresses;
  std::optional<Batch> previous;
  for (const Batch& batch : loader) {
    addresses.insert(static_cast<const char*>(batch["x"].data()));
    previous = batch;
  }
  EXPECT_LE(addresses.size(), 4);
  for (const char* address : addresses) EXPECT_EQ(reinterpret_cast<uintptr_t>(address) % 4096, 0);
}

TEST_P(Streaming, DlpackHoldsTheBatch) {
  Loader loader = open();
  DLManagedTensor* managed = (*loader.begin())["x"].to_dlpack();
  run(loader);
  const DLTensor& tensor = managed->dl_tensor;
  EXPECT_EQ(Index(tensor.shape, tensor.shape + tensor.ndim), (Index{8, 1, 1}));
  EXPECT_EQ(tensor.dtype.code, kDLInt);
  EXPECT_EQ(tensor.dtype.bits, 64);
  const auto* data = static_cast<const int64_t*>(tensor.data);
  EXPECT_EQ(Index(data, data + 8), part(epoch(0), 0, 8));
  managed->deleter(managed);
}

TEST_P(Streaming, MisuseIsNamed) {
  Loader loader = open();
  auto first = loader.begin();
  EXPECT_TRUE(fails(ErrorCode::kUsage, {"'y'", "x, subject"}, [&] { (*first)["y"]; }));
  EXPECT_TRUE(fails(ErrorCode::kUsage, {"holds int64"}, [&] { (void)(*first)["x"].values<double>(); }));
  loader.begin();
  EXPECT_TRUE(fails(ErrorCode::kUsage, {"replaced"}, [&] { ++first; }));
}

TEST_P(Streaming, AFaultArrivesAtItsBatchAndEndsNoOtherStream) {
  Array labels = Array::counting({100}, DType::kInt64);
  labels.values[50] = 256;
  scratch.write("labels.npy", labels.npy());
  Loader other = open();
  Loader loader(
      Spec::from_string("sources: {a: {path: labels.npy, kind: label}}\nsampler: {kind: dense, shuffle: false}\n"
                        "fields: {x: {source: a, size: [1], dtype: uint8}}\nbatch: 10",
                        scratch.folder()),
      {.address = daemon.address(), .transport = GetParam()});
  auto batch = loader.begin();
  for (int step = 1; step < 5; ++step) ++batch;
  EXPECT_TRUE(fails(ErrorCode::kData, {"labels.npy", "fields.x.dtype"}, [&] { ++batch; }));
  EXPECT_TRUE(fails(ErrorCode::kData, {"labels.npy"}, [&] { ++batch; }));
  loader.seek(0, 6);
  EXPECT_EQ((*loader.begin())["x"].values<uint8_t>()[0], 60);
  EXPECT_EQ(run(other), epoch(0));
}

TEST_P(Streaming, ADeadDaemonIsAnErrorAndTheStateSurvives) {
  Loader loader(spec("batch: 1"), {.address = daemon.address(), .transport = GetParam(), .connect_timeout = 0.3});
  const Index expected = epoch(0);
  Index got;
  EXPECT_TRUE(fails(ErrorCode::kUnavailable, {daemon.address()}, [&] {
    for (const Batch& batch : loader) {
      got.push_back(values(batch["x"])[0]);
      if (got.size() == 5) daemon.kill();
    }
  }));
  const DaemonProcess successor;
  Loader resumed(spec(), {.address = successor.address()});
  resumed.load_state_dict(loader.state_dict());
  for (const int64_t value : run(resumed)) got.push_back(value);
  EXPECT_EQ(got, expected);
}

INSTANTIATE_TEST_SUITE_P(Transports, Streaming, testing::Values("shm", "grpc"),
                         [](const auto& transport) { return transport.param; });

class Lifetime : public CountingJob, public testing::Test {};

TEST_F(Lifetime, APrivateDaemonEndsWithItsLoader) {
  setenv("PATCHFEED_DAEMON", PATCHFEEDD, 1);
  daemon.kill();
  {
    Loader loader(spec(), {.memory = "700MiB", .cache_dir = scratch.path("cache")});
    EXPECT_EQ(loader.transport(), "shm");
    EXPECT_EQ(loader.daemon_memory().budget, 700 << 20);
    EXPECT_EQ(run(loader).size(), 100);
  }
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
  EXPECT_TRUE(fails(ErrorCode::kResources, {"daemon itself", "--memory"}, [&] { Loader(spec(), {.memory = "1MiB"}); }));
}

TEST_F(Lifetime, AForkedChildIsRefusedAndTheParentGoesOn) {
  auto loader = std::make_unique<Loader>(spec(), Options{.address = daemon.address()});
  run(*loader, 1);
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = fails(ErrorCode::kUsage, {"forked"}, [&] { run(*loader); });
    loader.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(run(*loader).size(), 100);
}

TEST_F(Lifetime, AutoFallsBackToGrpcWhereTheRingIsOutOfReach) {
  std::filesystem::remove(daemon.address().substr(5) + ".ring");
  Loader loader(spec(), {.address = daemon.address()});
  EXPECT_EQ(loader.transport(), "grpc");
  EXPECT_EQ(run(loader).size(), 100);
  EXPECT_TRUE(fails(ErrorCode::kUnavailable, {"use transport grpc"},
                    [&] { Loader(spec(), {.address = daemon.address(), .transport = "shm"}); }));
}

}  // namespace
}  // namespace patchfeed::test
