#include "formats/chunked_volume.h"

#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>

#include "support/scratch.h"

namespace patchfeed::test {
namespace {

namespace fs = std::filesystem;

constexpr int kChunks = 3 * 3 * 2;
constexpr int64_t kChunkBytes = 8 * 16 * 16 * 4;

// Each element is its own position, plus the edition. It counts the chunks that it decodes.
class CountingVolume final : public ChunkedVolume {
 public:
  explicit CountingVolume(Storage& storage, int32_t edition = 0)
      : ChunkedVolume(
            storage, "counting",
            {.shape = {20, 40, 30}, .encoding = {DType::kInt32}, .access = Access::kDecoded, .chunk = {8, 16, 16}},
            Digest().add(edition), {}),
        edition_(edition) {
    fits = prepare([] {});
  }

  [[nodiscard]] bool reads_right(const Box& box, IoMode mode = IoMode::kMap) const {
    int64_t right = 0;
    Reader reader(mode);
    read(box, reader, [&](const View& piece) {
      for_each_tile(piece.box, {1, 1, piece.box.size[2]}, [&](const Box& row) {
        const auto* values = reinterpret_cast<const int32_t*>(piece.at(row.start));
        for (int64_t x = 0; x < row.size[2]; ++x) right += values[x] == value_at(row.start) + x ? 1 : -1;
      });
    });
    return right == box.size.product();
  }
  // The chunks that reading everything decodes, or -1 if a value is wrong.
  [[nodiscard]] int decodes_for_all() const {
    const int before = decodes;
    return reads_right(Box::whole(info().shape)) ? decodes - before : -1;
  }

  mutable std::atomic<int> decodes = 0;
  bool fits = false;

 private:
  [[nodiscard]] int32_t value_at(const Coords& at) const {
    return static_cast<int32_t>(at[0] * 10'000 + at[1] * 100 + at[2] + edition_);
  }
  [[nodiscard]] std::optional<StoredChunk> locate(const Coords& /*cell*/) const override { return StoredChunk{}; }
  void decode(const Coords& cell, const StoredChunk& /*stored*/, std::span<std::byte> out) const override {
    ++decodes;
    auto* values = reinterpret_cast<int32_t*>(out.data());
    for_each_tile(box_of(cell), {1, 1, 1}, [&](const Box& voxel) { *values++ = value_at(voxel.start); });
  }
  void check_now_and_then() const override {}
  [[nodiscard]] int64_t decoder_bytes() const override { return 0; }

  int32_t edition_;
};

class Chunks : public testing::Test {
 protected:
  Storage daemon(int64_t quota = kGiB, int64_t memory = kGiB) {
    return Storage({.memory = memory, .cache_dir = scratch.path("cache"), .cache_size = quota});
  }
  int decodes_in_new_daemon(int32_t edition = 0, int64_t quota = kGiB) {
    Storage storage = daemon(quota);
    return CountingVolume(storage, edition).decodes_for_all();
  }
  std::string pack() { return fs::directory_iterator(scratch.path("cache/v1"))->path(); }
  int64_t cached_bytes() {
    int64_t bytes = 0;
    for (const auto& file : fs::directory_iterator(scratch.path("cache/v1")))
      bytes += static_cast<int64_t>(file.file_size());
    return bytes;
  }

  Scratch scratch;
};

Box random_box(int64_t seed, const Coords& shape) {
  std::mt19937 random(seed);
  Box box = Box::whole(shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    box.start[axis] = static_cast<int64_t>(random() % shape[axis]);
    box.size[axis] = 1 + static_cast<int64_t>(random() % (shape[axis] - box.start[axis]));
  }
  return box;
}

TEST_F(Chunks, AChunkIsDecodedOnceForAllThreadsAndStreams) {
  Storage storage = daemon(0);
  const std::array<CountingVolume, 2> streams{CountingVolume(storage), CountingVolume(storage)};
  run_in_parallel(8, 8, [&](int64_t i) { EXPECT_GE(streams.at(i % 2).decodes_for_all(), 0); });
  EXPECT_EQ(streams[0].decodes + streams[1].decodes, kChunks);
  EXPECT_FALSE(fs::exists(scratch.path("cache")));
}

TEST_F(Chunks, ValuesAreRightWhateverRoomTheCachesHave) {
  for (const int64_t memory : {int64_t{1}, 5 * kChunkBytes, kGiB}) {
    for (const int64_t quota : {int64_t{0}, 5 * kChunkBytes, kGiB}) {
      Storage storage = daemon(quota, memory);
      const CountingVolume volume(storage);
      run_in_parallel(24, 3, [&](int64_t i) {
        EXPECT_TRUE(volume.reads_right(random_box(i, volume.info().shape), static_cast<IoMode>(i % 3)));
      });
      EXPECT_LE(storage.budget.borrowed(), memory);
    }
  }
}

TEST_F(Chunks, ALaterDaemonDecodesNothingUnlessTheSourceChanged) {
  EXPECT_EQ(decodes_in_new_daemon(), kChunks);
  EXPECT_EQ(decodes_in_new_daemon(), 0);
  EXPECT_EQ(decodes_in_new_daemon(1), kChunks);
  EXPECT_EQ(decodes_in_new_daemon(0, 0), kChunks);
}

TEST_F(Chunks, WarmingFillsTheCacheOrSaysThatItCannot) {
  Storage small = daemon(5 * kChunkBytes);
  const CountingVolume too_large(small, 1);
  EXPECT_FALSE(too_large.fits || too_large.warm(2, [] {}));
  EXPECT_LE(cached_bytes(), 5 * kChunkBytes);
  Storage large = daemon();
  EXPECT_TRUE(CountingVolume(large).warm(3, [] {}));
  EXPECT_EQ(decodes_in_new_daemon(), 0);
}

TEST_F(Chunks, ClosedArraysAreEvictedAndOpenOnesAreNot) {
  constexpr int64_t kQuota = (kChunks + 3) * kChunkBytes;
  Storage storage = daemon(kQuota);
  const CountingVolume first(storage);
  EXPECT_EQ(first.decodes_for_all(), kChunks);
  EXPECT_EQ(CountingVolume(storage, 1).decodes_for_all(), kChunks);
  EXPECT_EQ(decodes_in_new_daemon(0, kQuota), 0);
  EXPECT_EQ(decodes_in_new_daemon(2, kQuota), kChunks);
  EXPECT_EQ(decodes_in_new_daemon(2, kQuota), 0);
  EXPECT_LE(cached_bytes(), kQuota);
}

TEST_F(Chunks, AnIdlePackIsEvictedAndItsSpaceGivenBack) {
  Storage storage = daemon((kChunks + 3) * kChunkBytes);
  const CountingVolume idle(storage);
  EXPECT_EQ(idle.decodes_for_all(), kChunks);
  const std::string evicted = pack();
  fs::last_write_time(evicted, fs::file_time_type::clock::now() - std::chrono::hours(1));
  EXPECT_TRUE(CountingVolume(storage, 1).warm(1, [] {}));
  EXPECT_FALSE(fs::exists(evicted));
  for (const auto& descriptor : fs::directory_iterator("/proc/self/fd")) {
    EXPECT_FALSE(fs::read_symlink(descriptor).string().starts_with(evicted));
  }
  EXPECT_GE(idle.decodes_for_all(), 0);
}

TEST_F(Chunks, APackThatIsDamagedAnywhereIsNotTrusted) {
  decodes_in_new_daemon();
  std::fstream(pack()).seekp(5 * kChunkBytes) << "damage";
  EXPECT_EQ(decodes_in_new_daemon(), 1);
  std::fstream(pack()).seekp(8) << '\x02';  // the first chunk's slot becomes its neighbour's
  EXPECT_EQ(decodes_in_new_daemon(), 1);
  // As a kill or a power cut may leave it: cut anywhere, or grown and never written.
  for (const int64_t size : {7 * kChunkBytes, int64_t{100}, int64_t{3}, int64_t{0}}) {
    for (const bool grown : {false, true}) {
      fs::resize_file(pack(), size);
      if (grown) fs::resize_file(pack(), 30 * kChunkBytes + 5);
      EXPECT_GT(decodes_in_new_daemon(), 0) << size;
      EXPECT_GE(decodes_in_new_daemon(), 0) << size;
      EXPECT_EQ(decodes_in_new_daemon(), 0) << size;
    }
  }
}

TEST_F(Chunks, DaemonsShareAPackWhileItIsClearedUnderThem) {
  for (int round = 0; round < 5; ++round) {
    std::array<Storage, 2> daemons{daemon(kGiB, 4 * kChunkBytes), daemon(kGiB, 4 * kChunkBytes)};
    const std::array<CountingVolume, 2> volumes{CountingVolume(daemons[0], round), CountingVolume(daemons[1], round)};
    run_in_parallel(60, 4, [&](int64_t i) {
      const CacheFolder& folder = daemons[0].disk_cache.folder();
      if (i % 16 == 15) folder.for_each([&](const auto& item) { EXPECT_TRUE(folder.remove(item)); });
      EXPECT_TRUE(volumes.at(i % 2).reads_right(random_box(i + 60 * round, volumes[0].info().shape),
                                                static_cast<IoMode>(i % 3)));
    });
  }
}

TEST_F(Chunks, AnUnusableCacheFolderOnlyCostsTime) {
  scratch.write("cache", "in the way");
  EXPECT_EQ(decodes_in_new_daemon(), kChunks);
}

}  // namespace
}  // namespace patchfeed::test
