#include "cache/block_cache.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <random>
#include <set>
#include <thread>

#include "base/parallel.h"
#include "cache/storage.h"

namespace patchfeed::test {
namespace {

TEST(BlockCache, DecodesOnceForManyThreads) {
  Storage storage({});
  std::atomic<int> decodes = 0;
  std::atomic<int> right = 0;
  run_in_parallel(8, 8, [&](int64_t /*item*/) {
    const auto block = storage.blocks.decoded({{}, 1}, 100, [&](std::span<std::byte> bytes) {
      ++decodes;
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      bytes[99] = std::byte{7};
    });
    right += block->memory.data()[99] == std::byte{7} ? 1 : 0;
  });
  EXPECT_EQ(decodes, 1);
  EXPECT_EQ(right, 8);
}

TEST(BlockCache, ABlockThatIsAlwaysHeldCannotBlockAReservation) {
  Storage storage({.memory = 2 * kMiB});
  const auto get = [&] { return storage.blocks.decoded({}, kMiB, [](std::span<std::byte>) {}); };
  auto held = get();
  std::atomic<bool> reserved = false;
  const std::jthread opener([&] { reserved = storage.budget.try_reserve(2 * kMiB).has_value(); });
  for (int turn = 0; turn < 30'000 && !reserved; ++turn) {
    held = get();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  EXPECT_TRUE(reserved);
  held.reset();
}

TEST(BlockCache, EvictsTheOldestBlockThatIsNotHeld) {
  Storage storage({.memory = 3 * kMiB + 100 * kKiB});
  const auto get = [&](int64_t index) {
    return storage.blocks.decoded({{}, index}, kMiB, [](std::span<std::byte>) {});
  };
  const auto held = get(0);
  for (int64_t index = 1; index <= 3; ++index) get(index);
  EXPECT_TRUE(storage.blocks.contains({{}, 0}));
  EXPECT_FALSE(storage.blocks.contains({{}, 1}));
  EXPECT_TRUE(storage.blocks.contains({{}, 2}));
  const Budget::Share stream = storage.budget.reserve(2 * kMiB, "a stream");
  EXPECT_FALSE(storage.blocks.contains({{}, 3}));
}

TEST(BlockCache, AnotherEditionReplacesABlockAndLeavesItsHoldersTheirs) {
  Storage storage({});
  const auto get = [&](int edition) {
    const auto decode = [&](std::span<std::byte> bytes) { bytes[0] = static_cast<std::byte>(edition); };
    return storage.blocks.decoded({}, kMiB, decode, Digest().add(edition));
  };
  auto old = get(1);
  EXPECT_FALSE(storage.blocks.contains({}, Digest().add(2)));
  EXPECT_EQ(*get(2)->memory.data(), std::byte{2});
  EXPECT_EQ(*old->memory.data(), std::byte{1});
  old.reset();
  EXPECT_LT(storage.budget.borrowed(), 2 * kMiB);
}

class Turns : public testing::Test {
 protected:
  static constexpr int kRoom = 64;
  static constexpr int64_t kSize = 256 * kKiB;

  // True if it had to be decoded.
  bool read(int64_t index) {
    bool decoded = false;
    const auto block = storage_.blocks.decoded({{}, index}, kSize, [&](std::span<std::byte> bytes) {
      decoded = true;
      bytes[0] = static_cast<std::byte>(index);
    });
    EXPECT_EQ(*block->memory.data(), static_cast<std::byte>(index));
    return decoded;
  }
  void announce(int64_t index) { turns_.emplace_back(storage_.blocks).add(std::array{BlockKey{{}, index}}); }
  void fill() {
    for (int index = 0; index < kRoom; ++index) read(index);
  }

  Storage storage_{{.memory = kRoom * kSize + kSize * 3 / 4}};
  std::deque<BlockCache::Turn> turns_;
};

// The misses of a full cache that evicts the block with the highest `rank`.
int misses_of(const std::vector<int64_t>& reads, int room, const std::function<int64_t(int64_t, int64_t)>& rank) {
  std::set<int64_t> cached;
  for (int index = 0; index < room; ++index) cached.insert(index);
  int misses = 0;
  for (int64_t now = 0; now < std::ssize(reads); ++now) {
    if (cached.contains(reads[now])) continue;
    ++misses;
    cached.erase(std::ranges::max_element(cached, {}, [&](int64_t index) { return rank(index, now); }));
    cached.insert(reads[now]);
  }
  return misses;
}

TEST_F(Turns, BringTheMissesCloseToTheFewestPossible) {
  constexpr size_t kAhead = 2 * kRoom;
  std::mt19937 random(0);
  std::vector<int64_t> reads(1500);
  for (int64_t& index : reads) index = static_cast<int64_t>(random() % (2 * kRoom));
  const int fewest = misses_of(reads, kRoom, [&](int64_t index, int64_t now) {
    return std::find(reads.begin() + now, reads.end(), index) - reads.begin();
  });
  const int by_recency = misses_of(reads, kRoom, [&](int64_t index, int64_t now) {
    return std::find(reads.rend() - now, reads.rend(), index) - reads.rbegin();
  });

  fill();
  int misses = 0;
  for (size_t now = 0; now < reads.size(); ++now, turns_.pop_front()) {
    while (turns_.size() < std::min(kAhead, reads.size() - now)) announce(reads[now + turns_.size()]);
    misses += read(reads[now]) ? 1 : 0;
  }
  EXPECT_GE(misses, fewest);
  EXPECT_LT(misses, fewest + (by_recency - fewest) / 4) << fewest << " to " << by_recency;
}

TEST_F(Turns, LeaveRoomForBlocksThatComeWithNone) {
  fill();
  for (int index = 0; index < kRoom; ++index) announce(index);
  int misses = 0;
  for (int i = 0; i < 30; ++i) misses += read(kRoom + i % 3) ? 1 : 0;
  EXPECT_EQ(misses, 3);
  EXPECT_TRUE(storage_.blocks.contains({{}, 0}));
  EXPECT_FALSE(storage_.blocks.contains({{}, kRoom - 1}));
}

TEST_F(Turns, OfAStalledStreamLapse) {
  fill();
  announce(0);
  const auto survives_a_flood = [&](int64_t first) {
    for (int i = 0; i < 2 * kRoom; ++i) read(first + i);
    return storage_.blocks.contains({{}, 0});
  };
  EXPECT_TRUE(survives_a_flood(1000));
  std::this_thread::sleep_for(std::chrono::milliseconds(BlockCache::kIdleMilliseconds + 50));
  EXPECT_FALSE(survives_a_flood(2000));
}

TEST_F(Turns, HaveRoomInWhatLaterOnesNeed) {
  fill();
  for (int index = 0; index < kRoom; ++index) announce(index);
  EXPECT_TRUE(turns_[kRoom - 11].has_room(10 * kSize));
  EXPECT_FALSE(turns_[kRoom - 11].has_room(11 * kSize));
}

TEST_F(Turns, AreBoundedByTheBlocksAndYieldToAReservation) {
  fill();
  while (storage_.blocks.wants_more_turns() && turns_.size() < 10 * kRoom) announce(std::ssize(turns_) % kRoom);
  EXPECT_LT(turns_.size(), 10 * kRoom);
  turns_.clear();
  for (int turn = 0; turn < 10'000; ++turn) announce(0);
  announce(1);
  EXPECT_TRUE(storage_.budget.try_reserve(storage_.budget.total()));
  EXPECT_EQ(storage_.budget.borrowed(), 0);
  fill();
  for (int index = 0; index < 2 * kRoom; ++index) read(1000 + index);
  EXPECT_TRUE(storage_.blocks.contains({{}, 0}));
  EXPECT_FALSE(storage_.blocks.contains({{}, 1})) << "the furthest turns have ended";
}

TEST_F(Turns, CountManyCutoutsOfOneChunkAsAFewReads) {
  fill();
  std::vector<CutoutRead> rows(size_t{20} * kRoom);
  for (uint32_t row = 0; row < rows.size(); ++row) rows[row].cutout = {row, row, 1};
  turns_.emplace_back(storage_.blocks).add({}, rows);
  EXPECT_TRUE(storage_.blocks.wants_more_turns());
}

TEST_F(Turns, ChangeNoValueOnManyThreads) {
  run_in_parallel(2000, 4, [&](int64_t number) {
    const BlockCache::Turn turn(storage_.blocks);
    for (int64_t ahead = 0; ahead < 40; ++ahead) turn.add(std::array{BlockKey{{}, (number + ahead) * 37 % 100}});
    read(number * 37 % 100);
    if (number % 100 == 0) storage_.budget.try_reserve(kRoom / 2 * kSize);
  });
  EXPECT_LE(storage_.budget.borrowed(), storage_.budget.total());
}

}  // namespace
}  // namespace patchfeed::test
