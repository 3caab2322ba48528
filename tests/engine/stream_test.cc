#include "engine/stream.h"

#include <gtest/gtest.h>

#include <cstring>
#include <set>
#include <thread>

#include "base/error.h"
#include "spec/job_from_spec.h"
#include "spec/spec_yaml.h"
#include "store/memory_store.h"
#include "support/gate.h"
#include "support/scratch.h"

namespace patchfeed::test {
namespace {

using Call = MemoryStore::Call;

constexpr int64_t kSide = 512;
constexpr int64_t kChunk = 64;
constexpr int64_t kPatch = 40;

int32_t value_at(int64_t y, int64_t x) { return static_cast<int32_t>(y * kSide + x + 1); }

std::string values_in(int64_t y0, int64_t x0, int64_t side) {
  std::vector<int32_t> values;
  values.reserve(side * side);
  for (int64_t i = 0; i < side * side; ++i) values.push_back(value_at(y0 + i / side, x0 + i % side));
  return {reinterpret_cast<const char*>(values.data()), 4 * values.size()};
}

struct Silent final : Reporter {
  void progress(std::string_view /*task*/, int64_t /*done*/, int64_t /*total*/) override {}
  void warn(const std::string& /*message*/) override {}
};

// A stream of patches from value_at(), with the slots that a session would give it.
class Trainer {
 public:
  Trainer(Storage& storage, Workers& workers, const std::string& source, const std::string& sampler = "kind: uniform")
      : stream_(storage, workers, spec_of(source, sampler), {.prefetch = 1}, std::nullopt, silent_) {}

  // The batch's bytes live as long as the trainer.
  std::future<void> start(int64_t step) {
    std::vector<std::byte>& slot = slots_[step];
    slot.resize(stream_.slots().slot_bytes);
    Scheduler::Started started = stream_.scheduler().start({0, 0, step}, slot.data());
    layout_ = started.layout;
    return std::move(started.filled);
  }

  [[nodiscard]] bool is_right(int64_t step) const {
    const std::byte* slot = slots_.at(step).data();
    const auto centers = std::ranges::find(layout_.tensors, "center", &TensorLayout::name);
    const auto* center = reinterpret_cast<const int64_t*>(slot + centers->offset);
    for (int64_t row = 0; row < centers->shape[0]; ++row, center += 2) {
      const std::string expected = values_in(center[0] - kPatch / 2, center[1] - kPatch / 2, kPatch);
      if (std::memcmp(slot + row * expected.size(), expected.data(), expected.size()) != 0) return false;
    }
    return true;
  }

  [[nodiscard]] bool gets(int64_t step) {
    start(step).get();
    return is_right(step);
  }

  Scheduler& scheduler() { return stream_.scheduler(); }

 private:
  static JobSpec spec_of(const std::string& source, const std::string& sampler) {
    v1::Open open;
    *open.mutable_spec() = parse_spec(fmt::format("sources: {{a: {}}}\nsampler: {{{}, samples: 100000}}\n"
                                                  "fields: {{x: {{source: a, size: [{}, {}]}}}}\nbatch: 4",
                                                  source, sampler, kPatch, kPatch),
                                      "spec", "/");
    return job_from_spec(open);
  }

  Silent silent_;
  std::map<int64_t, std::vector<std::byte>> slots_;
  BatchLayout layout_;
  Stream stream_;
};

class Streams : public testing::Test {
 protected:
  // Both give the source for a spec.
  std::string put_raw(const std::string& path) {
    store_->put(path, values_in(0, 0, kSide));
    return fmt::format("{{path: {}, raw: {{shape: [{}, {}], dtype: int32}}}}", path, kSide, kSide);
  }
  std::string put_zarr(const std::string& path) {
    store_->put(path + "/.zarray",
                fmt::format(R"({{"zarr_format": 2, "shape": [{0}, {0}], "chunks": [{1}, {1}], "dtype": "<i4",
                                "compressor": null, "filters": null, "fill_value": 0, "order": "C"}})",
                            kSide, kChunk));
    for (int64_t y = 0; y < kSide; y += kChunk) {
      for (int64_t x = 0; x < kSide; x += kChunk) {
        store_->put(fmt::format("{}/{}.{}", path, y / kChunk, x / kChunk), values_in(y, x, kChunk));
      }
    }
    return fmt::format("{{path: {}}}", path);
  }
  // Leaves the cache this much.
  Budget::Share leave(int64_t bytes) { return storage_.budget.reserve(storage_.budget.unreserved() - bytes, ""); }

  Gate gate_;
  std::shared_ptr<MemoryStore> store_ = std::make_shared<MemoryStore>();
  Storage storage_{{.memory = 64 * kMiB, .cache_size = 0, .store = store_}};
  Workers workers_{storage_, 1};
};

TEST_F(Streams, NoWorkerCallsTheStoreAndNoValueDependsOnTheCachesRoom) {
  for (const int64_t room : {16 * kMiB, 700 * kKiB, 100 * kKiB, int64_t{0}}) {
    const std::string folder = fmt::format("/m/{}", room);
    for (const std::string& source : {put_raw(folder + "/a"), put_zarr(folder + "/b")}) {
      store_->intercept(nullptr);
      Trainer trainer(storage_, workers_, source, "kind: label, source: a, foreground: 0.5");
      const Budget::Share others = leave(room);
      store_->intercept([](Call, const std::string& path) { EXPECT_FALSE(NonBlocking::active()) << path; });
      for (const int64_t step : {0, 1, 2, 3, 4, 5, 90, 91, 7, 7}) EXPECT_TRUE(trainer.gets(step)) << source << step;
    }
  }
}

TEST_F(Streams, AStalledStoreStopsOnlyItsOwnStreamsOnOneWorker) {
  for (const Call stalled : {Call::kRead, Call::kStat, Call::kOpen}) {
    const auto gate = std::make_shared<Gate>();
    const std::string name = std::to_string(static_cast<int>(stalled));
    Trainer hung(storage_, workers_, put_zarr("/hung/" + name));
    std::optional<Trainer> leaving(std::in_place, storage_, workers_, put_zarr("/hung/leaving" + name));
    Trainer sound(storage_, workers_, put_zarr("/sound/" + name));
    store_->intercept([=](Call call, const std::string& path) {
      if (call == stalled && path.starts_with("/hung")) gate->pass();
    });
    std::future<void> waiting = hung.start(0);
    std::future<void> abandoned = leaving->start(0);
    EXPECT_TRUE(gate->await(2));
    for (int64_t step = 0; step < 20; ++step) EXPECT_TRUE(sound.gets(step));
    EXPECT_TRUE(storage_.files.watchdog().stuck(0).at(0).path.starts_with("/hung"));
    leaving.reset();
    EXPECT_TRUE(fails(ErrorCode::kUnavailable, {}, [&] { abandoned.get(); }));
    gate->open();
    waiting.get();
    EXPECT_TRUE(hung.is_right(0));
  }
}

TEST_F(Streams, AFailedReadFailsItsBatchByNameAndTheStreamGoesOn) {
  Trainer trainer(storage_, workers_, put_raw("/m/a"));
  store_->intercept([](Call call, const std::string& path) {
    if (call == Call::kRead) fail(ErrorCode::kData, "{}: broken", path);
  });
  EXPECT_TRUE(fails(ErrorCode::kData, {"/m/a"}, [&] { trainer.start(0).get(); }));
  store_->intercept(nullptr);
  for (int64_t step = 0; step < 3; ++step) EXPECT_TRUE(trainer.gets(step));
}

TEST_F(Streams, ASlowStoreIsReadAheadOfTheTrainer) {
  Trainer trainer(storage_, workers_, put_zarr("/m/a"));
  store_->intercept([](Call, const std::string&) { std::this_thread::sleep_for(std::chrono::milliseconds(5)); });
  for (int64_t step = 0; step < 3; ++step) EXPECT_TRUE(trainer.gets(step));
  // Given time, it has the next batch before it is asked, and needs the store no more for that.
  std::this_thread::sleep_for(std::chrono::seconds(1));
  store_->intercept([&](Call, const std::string&) { gate_.pass(); });
  std::future<void> next = trainer.start(3);
  EXPECT_EQ(next.wait_for(std::chrono::seconds(20)), std::future_status::ready);
  gate_.open();
}

TEST_F(Streams, AZarrChunkThatWasSeenAndThenChangesIsNeverServedAsItNowIs) {
  for (const bool removed : {true, false}) {
    const std::string path = removed ? "/m/removed" : "/m/rewritten";
    Trainer trainer(storage_, workers_, put_zarr(path));
    EXPECT_TRUE(trainer.gets(0));
    for (int64_t chunk = 0; chunk < 64; ++chunk) {
      const std::string name = fmt::format("{}/{}.{}", path, chunk / 8, chunk % 8);
      removed ? store_->remove(name) : store_->put(name, std::string(4 * kChunk * kChunk, '\1'));
    }
    const Budget::Share emptied = leave(0);
    EXPECT_TRUE(fails(ErrorCode::kData, {path}, [&] { trainer.start(0).get(); }));
  }
}

TEST_F(Streams, AWorkerTakesStreamsInTurn) {
  const std::string source = put_raw("/m/a");
  Trainer greedy(storage_, workers_, source);
  Trainer modest(storage_, workers_, source);
  for (int64_t step = 0; step < 30; ++step) EXPECT_TRUE(greedy.gets(step) && modest.gets(step));
  workers_.enqueue([&] { gate_.pass(); });
  EXPECT_TRUE(gate_.await(1));
  std::vector<std::future<void>> many;
  for (int64_t step = 100; step < 1100; ++step) many.push_back(greedy.start(step));
  std::future<void> one = modest.start(30);
  std::atomic<bool> greedy_was_done = false;
  // This passes through the same queue, so it sees the streams at a point of the worker's own order.
  std::promise<void> looked;
  const std::function<void()> look = [&] {
    if (one.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return workers_.enqueue(look);
    greedy_was_done = many[500].wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    looked.set_value();
  };
  workers_.enqueue(look);
  gate_.open();
  looked.get_future().wait();
  EXPECT_FALSE(greedy_was_done);
  for (std::future<void>& batch : many) batch.get();
}

}  // namespace
}  // namespace patchfeed::test
