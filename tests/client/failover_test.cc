// Daemons that die, pause and come back, under the sanitizers too.
#include <gmock/gmock.h>

#include <csignal>

#include "client/counting_job.h"

namespace patchfeed::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;

class Failover : public CountingJob, public testing::TestWithParam<const char*> {
 protected:
  Loader open(const std::string& address, double timeout = 60) {
    return Loader(spec("batch: 1"), {.address = address,
                                     .transport = GetParam(),
                                     .on_warning = [this](std::string_view text) { warnings.emplace_back(text); },
                                     .connect_timeout = timeout});
  }
  // One epoch, calling `at_step` after each batch. All are held to the end, so none may be overwritten.
  static Index run_with(Loader& loader, const std::function<void(size_t)>& at_step) {
    std::vector<Batch> held;
    for (const Batch& batch : loader) {
      held.push_back(batch);
      at_step(held.size());
    }
    Index all;
    for (const Batch& batch : held) all.push_back(values(batch["x"])[0]);
    return all;
  }

  const Index expected = [this] {
    Loader loader(spec(), {.address = daemon.address()});
    return run(loader);
  }();
  std::vector<std::string> warnings;
};

TEST_P(Failover, GoesOnAtTheExactBatchAfterEachDeath) {
  Loader loader = open(daemon.address());
  EXPECT_EQ(run_with(loader,
                     [&](size_t step) {
                       if (step % 30 != 1) return;
                       daemon.kill();
                       daemon.start();
                     }),
            expected);
  EXPECT_THAT(warnings, Contains(AllOf(HasSubstr("lost"), HasSubstr(daemon.address()))));
}

TEST_P(Failover, WaitsForADaemonThatStartsLate) {
  daemon.kill();
  int waits = 0;
  Loader loader(spec(), {.address = daemon.address(), .transport = GetParam(), .on_wait = [&] {
                           if (++waits == 5) daemon.start();
                         }});
  EXPECT_EQ(run(loader), expected);
}

TEST_P(Failover, AfterTheDeadlineTheSameLoopCanGoOn) {
  Loader loader = open(daemon.address(), 0.3);
  auto batch = loader.begin();
  daemon.kill();
  Index got;
  EXPECT_TRUE(fails(ErrorCode::kUnavailable, {daemon.address(), "0.3 s"}, [&] {
    for (;; ++batch) got.push_back(values((*batch)["x"])[0]);
  }));
  daemon.start();
  // The client tries again twice a second at least.
  while (fails(ErrorCode::kUnavailable, {}, [&] { ++batch; })) {
  }
  for (; batch != Loader::end(); ++batch) got.push_back(values((*batch)["x"])[0]);
  EXPECT_EQ(got, expected);
}

TEST_P(Failover, ReplicasStandInForTheDeadAndThePaused) {
  DaemonProcess second;
  const DaemonProcess third;
  Loader loader = open(daemon.address() + "," + second.address() + "," + third.address());
  EXPECT_EQ(run_with(loader,
                     [&](size_t step) {
                       if (step == 5) daemon.kill();
                       if (step == 35) second.signal(SIGSTOP);
                       if (step == 80) second.signal(SIGCONT);
                     }),
            expected);
}

TEST_P(Failover, ChangedDataIsNamedAndNeverServed) {
  Loader loader = open(daemon.address());
  auto batch = loader.begin();
  daemon.kill();
  Array changed = Array::counting({100}, DType::kInt64);
  std::ranges::fill(changed.values, -1);
  scratch.write("line.npy", changed.npy());
  daemon.start();
  EXPECT_TRUE(fails(ErrorCode::kData, {"has changed", "subjects line"}, [&] {
    for (; batch != Loader::end(); ++batch) EXPECT_GE(values((*batch)["x"])[0], 0);
  }));
}

INSTANTIATE_TEST_SUITE_P(Transports, Failover, testing::Values("shm", "grpc"),
                         [](const auto& transport) { return transport.param; });

}  // namespace
}  // namespace patchfeed::test
