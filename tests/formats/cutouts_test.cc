#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <numeric>
#include <random>
#include <set>

#include "formats/chunk_cutouts.h"
#include "formats/chunked_volume.h"

namespace patchfeed::test {
namespace {

constexpr int64_t kSide = 32;
constexpr int64_t kChunkBytes = kSide * kSide * kSide * 4;
constexpr int kChunks = 6 * 6 * 6;
constexpr size_t kAhead = 300;

// Each element is its own position, plus the edition of the chunks' files. Its chunks are not in C order.
class Cubes final : public ChunkedVolume {
 public:
  explicit Cubes(Storage& storage)
      : ChunkedVolume(storage, "cubes",
                      {.shape = {190, 192, 180},
                       .encoding = {DType::kInt32},
                       .access = Access::kDecoded,
                       .chunk = {kSide, kSide, kSide}},
                      {}, {.order = {1, 2, 0}, .own_files = true}) {}

  [[nodiscard]] bool reads_right(const Box& box) const {
    int64_t voxels = 0;
    bool right = true;
    Reader reader(IoMode::kPread);
    read(box, reader, [&](const View& piece) {
      voxels += piece.box.size.product();
      // The corners, and a few voxels between them.
      for (int64_t point = 0; point < 27; ++point) {
        Coords at = unravel(point, {3, 3, 3});
        for (int axis = 0; axis < 3; ++axis)
          at[axis] = piece.box.start[axis] + at[axis] * (piece.box.size[axis] - 1) / 2;
        right = right && *reinterpret_cast<const int32_t*>(piece.at(at)) == value_at(at);
      }
    });
    return right && voxels == box.size.product();
  }

  mutable std::atomic<int> decodes = 0;
  int32_t edition = 0;

 private:
  [[nodiscard]] int32_t value_at(const Coords& at) const {
    return static_cast<int32_t>(at[0] + 200 * at[1] + 40'000 * at[2] + edition);
  }
  [[nodiscard]] std::optional<StoredChunk> locate(const Coords& /*cell*/) const override { return StoredChunk{}; }
  [[nodiscard]] std::optional<uint64_t> file_version(const Coords& /*cell*/) const override { return edition; }
  void decode(const Coords& cell, const StoredChunk& /*stored*/, std::span<std::byte> out) const override {
    ++decodes;
    auto* values = reinterpret_cast<int32_t*>(out.data());
    const int32_t first = value_at(box_of(cell).start);
    for (int32_t y = 0; y < kSide; ++y) {
      for (int32_t x = 0; x < kSide; ++x) {
        for (int32_t z = 0; z < kSide; ++z) *values++ = first + z + 200 * y + 40'000 * x;
      }
    }
  }
  void check_now_and_then() const override {}
  [[nodiscard]] int64_t decoder_bytes() const override { return 0; }
};

// Reads patches in order, and tells the cache of those to come as a stream does.
class Patches {
 public:
  explicit Patches(int room) : storage_({.memory = room * (kChunkBytes + 4 * kKiB), .cache_size = 0}) {
    std::mt19937 random(room);
    for (Box& box : boxes) {
      box = {{0, 0, 0}, {36, 30, 40}};
      for (int axis = 0; axis < 3; ++axis) box.start[axis] = static_cast<int64_t>(random() % 140);
    }
  }

  void announce(size_t number, const BlockCache::Turn& turn, bool firmly) const {
    ReadPlan plan{.blocks_only = !firmly};
    volume.plan(boxes.at(number), plan);
    turn.add(plan.blocks, plan.cutouts);
  }
  // Calls `read` with each of the next patches' numbers.
  void take(size_t count, const std::function<void(size_t)>& read) {
    for (const size_t end = now_ + count; now_ < end; ++now_, turns.pop_front()) {
      while (turns.size() < std::min(kAhead, boxes.size() - now_)) {
        const size_t number = now_ + turns.size();
        announce(number, turns.emplace_back(storage_.blocks), false);
      }
      read(now_);
    }
  }
  void take(size_t count) {
    take(count, [&](size_t number) { ASSERT_TRUE(volume.reads_right(boxes.at(number))) << number; });
  }
  Storage& storage() { return storage_; }

 private:
  Storage storage_;
  size_t now_ = 0;

 public:
  Cubes volume{storage_};
  std::vector<Box> boxes = std::vector<Box>(800);
  std::deque<BlockCache::Turn> turns;
};

// Of a cache that holds whole chunks, and knows all reads.
int fewest_decodes_of_whole_chunks(const Patches& patches, size_t room) {
  ReadPlan plan{.blocks_only = true};
  for (const Box& box : patches.boxes) patches.volume.plan(box, plan);
  const size_t count = plan.cutouts.size();
  std::vector<size_t> next(count);
  std::vector<size_t> later(kChunks);
  std::iota(later.begin(), later.end(), count);
  for (size_t i = count; i-- > 0;) next[i] = std::exchange(later[plan.cutouts[i].chunk.index], i);
  std::set<size_t> kept;  // each chunk's next read
  int decodes = 0;
  for (size_t i = 0; i < count; ++i) {
    decodes += kept.erase(i) == 0 ? 1 : 0;
    kept.insert(next[i]);
    if (kept.size() > room) kept.erase(*kept.rbegin());
  }
  return decodes;
}

TEST(Cutouts, SpareMoreDecodingThanAnyChoiceOfWholeChunks) {
  constexpr int kRoom = 50;
  Patches patches(kRoom);
  patches.take(patches.boxes.size());
  EXPECT_LT(patches.volume.decodes, 0.7 * fewest_decodes_of_whole_chunks(patches, kRoom));
  EXPECT_LE(patches.storage().budget.borrowed(), patches.storage().budget.total());
}

TEST(Cutouts, AreNotMadeOfDataThatFits) {
  Patches patches(kChunks);
  patches.take(patches.boxes.size());
  EXPECT_EQ(patches.volume.decodes, fewest_decodes_of_whole_chunks(patches, kChunks));
}

TEST(Cutouts, ServeReadsInPartsAndNeverAnOlderEdition) {
  Patches patches(50);
  patches.take(400, [&](size_t number) {
    if (number % 100 == 99) ++patches.volume.edition;
    Box wider = patches.boxes.at(number);
    for_each_tile(wider, {20, 30, 15}, [&](const Box& part) { EXPECT_TRUE(patches.volume.reads_right(part)); });
    ++wider.size[static_cast<int>(number % 3)];
    if (number % 7 == 0) {
      EXPECT_TRUE(patches.volume.reads_right(wider)) << "it was not announced";
    }
  });
}

// Its plan fetched nothing, so a loss would stall the stream for a round trip.
TEST(Cutouts, AreKeptForAReadThatCountsOnThem) {
  constexpr size_t kFetchedAhead = 12;
  Patches patches(80);
  std::vector<int> lacking(patches.boxes.size(), kChunks);
  patches.take(700, [&](size_t number) {
    ReadPlan plan;
    patches.volume.plan(patches.boxes.at(number + kFetchedAhead), plan);
    lacking.at(number + kFetchedAhead) = static_cast<int>(std::ranges::count_if(plan.cutouts, [&](const auto& read) {
      return !patches.storage().blocks.keeps(read, Digest(read.chunk.owner).add(0));
    }));
    patches.announce(number + kFetchedAhead, patches.turns.at(kFetchedAhead), true);
    const int before = patches.volume.decodes;
    EXPECT_TRUE(patches.volume.reads_right(patches.boxes.at(number)));
    EXPECT_LE(patches.volume.decodes - before, lacking.at(number)) << number;
  });
  EXPECT_GT(std::ranges::count(lacking, 0), 50);
}

TEST(Cutouts, AreStillFoundOnceTheirTurnsHaveLapsed) {
  Patches patches(50);
  patches.take(400);
  ReadPlan plan{.blocks_only = true};
  patches.volume.plan(patches.boxes.at(400), plan);
  patches.turns.clear();
  BlockCache& blocks = patches.storage().blocks;
  int cutouts = 0;
  for (const CutoutRead& read : plan.cutouts) {
    const Digest edition = Digest(read.chunk.owner).add(0);
    if (blocks.contains(read.chunk, edition) || !blocks.keeps(read, edition)) continue;
    EXPECT_TRUE(blocks.find_cutout(read, edition, [](const Cutout&) { return false; }).block);
    ++cutouts;
  }
  EXPECT_GT(cutouts, 0);
}

TEST(Cutouts, ChangeNoValueOnManyThreadsAndYieldToAReservation) {
  Patches patches(40);
  Budget& budget = patches.storage().budget;
  patches.take(150, [&](size_t now) {
    run_in_parallel(4, 4, [&](int64_t i) {
      if (i == 3 && now % 50 == 0) budget.try_reserve(budget.total() / 2);
      patches.announce(now + i + 1, patches.turns.at(i + 1), true);
      EXPECT_TRUE(patches.volume.reads_right(patches.boxes.at(now + i)));
    });
  });
  EXPECT_TRUE(budget.try_reserve(budget.total()));
  EXPECT_EQ(budget.borrowed(), 0);
}

TEST(ChunkCutouts, HoldTheVoxelsOfTheirBoxInAnyRankAndOrder) {
  std::mt19937 random(0);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  for (int round = 0; round < 300; ++round) {
    std::vector<int64_t> axes(below(6));
    std::iota(axes.begin(), axes.end(), 0);
    std::ranges::shuffle(axes, random);
    const Coords order(axes);
    Box chunk = Box::whole(order);
    Box part = chunk;
    Coords strides = order;
    int64_t bytes = 2;
    for (int place = order.rank() - 1; place >= 0; --place) {
      const auto axis = static_cast<int>(order[place]);
      chunk.size[axis] = 1 + below(4);
      chunk.start[axis] = below(3) * chunk.size[axis];
      part.size[axis] = 1 + below(chunk.size[axis]);
      part.start[axis] = chunk.start[axis] + below(chunk.size[axis] - part.size[axis] + 1);
      strides[axis] = std::exchange(bytes, bytes * chunk.size[axis]);
    }
    std::vector<int16_t> values(bytes / 2);
    std::iota(values.begin(), values.end(), 1);
    const View whole{reinterpret_cast<const std::byte*>(values.data()), chunk, strides};

    const ChunkCutouts cutouts(chunk, order, strides, 2);
    const Cutout cutout = cutouts.cutout_at(part);
    std::vector<std::byte> stored(cutout.bytes);
    cutouts.copy(cutout, whole.data, stored.data());
    const View view = cutouts.view_of(cutout, stored.data());
    ASSERT_EQ(view.box, part);
    for_each_tile(part, Coords::filled(part.rank(), 1), [&](const Box& voxel) {
      EXPECT_EQ(*reinterpret_cast<const int16_t*>(view.at(voxel.start)),
                *reinterpret_cast<const int16_t*>(whole.at(voxel.start)));
    });
  }
}

}  // namespace
}  // namespace patchfeed::test
