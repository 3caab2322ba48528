#include <gtest/gtest.h>

#include <future>

#include "cache/storage.h"
#include "store/memory_store.h"
#include "support/gate.h"
#include "support/scratch.h"

namespace patchfeed::test {
namespace {

constexpr int64_t kPage = File::kPageBytes;

class Fetching : public testing::Test {
 protected:
  Fetching() {
    std::string bytes(100 * kPage + 7, '\0');
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(i % 251);
    store_->put("/m/a", bytes);
    file_ = storage_.files.open("/m/a");
  }

  void on_read(const std::function<void()>& action) {
    store_->intercept([this, action](MemoryStore::Call call, const std::string&) {
      if (call != MemoryStore::Call::kRead) return;
      ++reads_;
      action();
    });
  }
  std::future<Fetcher::Result> fetch(std::initializer_list<std::pair<int64_t, int64_t>> ranges) {
    ReadPlan plan;
    for (const auto& [offset, size] : ranges) plan.ranges.push_back({file_, offset, size});
    const auto done = std::make_shared<std::promise<Fetcher::Result>>();
    storage_.fetcher.fetch(std::move(plan), BlockCache::Turn(storage_.blocks),
                           [done](Fetcher::Result result) { done->set_value(std::move(result)); });
    return done->get_future();
  }
  uint8_t byte_at(int64_t offset) {
    const NonBlocking scope;
    return file_->read_text(offset, 1)[0];
  }

  std::atomic<int> reads_ = 0;
  Gate gate_;
  std::shared_ptr<MemoryStore> store_ = std::make_shared<MemoryStore>();
  Storage storage_{{.memory = 64 * kMiB, .cache_size = 0, .store = store_}};
  std::shared_ptr<const File> file_;
};

TEST_F(Fetching, MergesNeighboursAndLeavesOutTheRest) {
  on_read([] {});
  EXPECT_EQ(fetch({{2 * kPage, 10}, {5, 10}, {kPage - 1, 2}, {100 * kPage, 1000}}).get().bytes, 4 * kPage);
  EXPECT_EQ(reads_, 2);
  for (const int64_t offset : {int64_t{0}, 3 * kPage - 1, 100 * kPage + 6}) EXPECT_EQ(byte_at(offset), offset % 251);
  EXPECT_THROW(byte_at(3 * kPage), NotFetched);
  EXPECT_EQ(fetch({{0, 3 * kPage}}).get().bytes, 0);
  EXPECT_EQ(reads_, 2);
}

TEST_F(Fetching, APageOnItsWayIsAwaitedAndNotReadAgain) {
  on_read([&] { gate_.pass(); });
  auto first = fetch({{0, 10}});
  auto second = fetch({{20, 10}});
  EXPECT_TRUE(gate_.await(1));
  EXPECT_EQ(second.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  const std::vector<Watchdog::Stuck> stuck = storage_.files.watchdog().stuck(0);
  gate_.open();
  EXPECT_EQ(first.get().bytes + second.get().bytes, kPage);
  EXPECT_EQ(reads_, 1);
  ASSERT_EQ(stuck.size(), 1);
  EXPECT_EQ(stuck[0].path, "/m/a");
}

TEST_F(Fetching, APlanThatLacksOnlyALookupGoesOnWhileItsPagesCome) {
  on_read([&] { gate_.pass(); });
  const BlockCache::Turn turn(storage_.blocks);
  const auto done = std::make_shared<std::promise<Fetcher::Result>>();
  std::future<Fetcher::Result> first = done->get_future();
  storage_.fetcher.fetch({.ranges = {{file_, 0, 10}}, .lookups = {{1, [] { return nullptr; }}}, .complete = false},
                         turn, [done](Fetcher::Result result) { done->set_value(std::move(result)); });
  EXPECT_EQ(first.wait_for(std::chrono::seconds(20)), std::future_status::ready);
  auto second = fetch({{0, 10}, {10 * kPage, 10}});
  EXPECT_TRUE(gate_.await(2)) << "the two rounds share one round trip";
  gate_.open();
  EXPECT_EQ(first.get().bytes + second.get().bytes, 2 * kPage);
  EXPECT_EQ(byte_at(5), 5);
  EXPECT_EQ(reads_, 2);
}

TEST_F(Fetching, SeparateRangesAreReadSideBySide) {
  on_read([&] { gate_.pass(); });
  auto fetched = fetch({{0, 1}, {10 * kPage, 1}, {20 * kPage, 1}, {30 * kPage, 1}, {40 * kPage, 1}});
  EXPECT_TRUE(gate_.await(5));
  gate_.open();
  EXPECT_FALSE(fetched.get().failure);
}

TEST_F(Fetching, ATransientErrorIsRetriedAndAnotherIsNot) {
  on_read([&] {
    if (reads_ < 3) throw TransientError("timed out");
    if (reads_ > 3) throw Error(ErrorCode::kData, "/m/a: broken");
  });
  EXPECT_FALSE(fetch({{300, 1}}).get().failure);
  EXPECT_EQ(byte_at(300), 300 % 251);
  const std::exception_ptr failure = fetch({{9 * kPage, 1}}).get().failure;
  ASSERT_TRUE(failure);
  EXPECT_TRUE(fails(ErrorCode::kData, {"/m/a"}, [&] { std::rethrow_exception(failure); }));
  EXPECT_EQ(reads_, 4);
}

TEST_F(Fetching, PagesOfAFileThatChangedAreNotKept) {
  on_read([&] { store_->put("/m/a", "other"); });
  EXPECT_TRUE(fetch({{0, 1}}).get().failure);
  EXPECT_THROW(byte_at(0), NotFetched);
}

}  // namespace
}  // namespace patchfeed::test
