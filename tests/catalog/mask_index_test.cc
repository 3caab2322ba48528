#include "catalog/mask_index.h"

#include <filesystem>
#include <random>

#include "formats/formats.h"
#include "support/scratch.h"

namespace patchfeed::test {
namespace {

class Mask : public testing::Test {
 protected:
  static constexpr int64_t kSide = 170;  // enough points for several groups and slabs
  static constexpr int64_t kStart = 100;

  MaskIndex index_of(const std::string& voxels) {
    const Coords shape = Coords::filled(3, kSide);
    const SourceArray array(open_raw_volume(storage, {scratch.write("mask", voxels), ""}, {shape}), {},
                            {.spatial_rank = 3}, 0);
    const auto scan = [&](RunSink visit) {
      scan_mask(
          array, Lattice::over(Box::whole(shape)), storage.budget, [](double) {}, visit);
    };
    const auto build = [&](TableWriter& writer) {
      writer.allocate(kStart);
      MaskIndex::write(scan, [&](std::span<const std::byte> bytes) { writer.append(bytes); });
    };
    table = require_table(storage, {"mask", "the test's mask", {}, {}, build}, [] {});
    count = table->get<MaskIndex::Tail>(table->size() - sizeof(MaskIndex::Tail)).count;
    return {*table, {kStart, table->size() - kStart}, count};
  }

  Scratch scratch;
  Storage storage{{.cache_dir = scratch.path("cache")}};
  std::shared_ptr<const Table> table;
  int64_t count = 0;
};

TEST_F(Mask, SelectsTheNthNonZeroVoxel) {
  std::mt19937 random(1);
  std::string voxels;
  // Specks, long runs and long gaps.
  for (char value = 1; std::ssize(voxels) < kSide * kSide * kSide; value = value == 0 ? 9 : 0) {
    voxels.append(random() % 500 == 0 ? random() % 30000 : 1 + random() % 3, value);
  }
  voxels.resize(kSide * kSide * kSide);
  voxels.back() = 1;
  const MaskIndex index = index_of(voxels);
  ASSERT_GT(count, 256 * 8192);

  Reader reader(IoMode::kMap);
  int64_t nth = 0;
  for (int64_t rank = 0; rank < std::ssize(voxels); ++rank) {
    if (voxels[rank] == 0) continue;
    if (nth % 257 == 0 || nth % 256 == 255 || nth + 1 == count) {
      ASSERT_EQ(index.select(nth, reader), rank);
    }
    ++nth;
  }
  EXPECT_EQ(count, nth);
}

TEST_F(Mask, ASolidMaskTakesUnderABitAVoxel) {
  index_of(std::string(kSide * kSide * kSide, 1));
  EXPECT_EQ(count, kSide * kSide * kSide);
  EXPECT_LT(table->size(), count / 8);
}

}  // namespace
}  // namespace patchfeed::test
