#include "cache/cutout_choice.h"

#include <gtest/gtest.h>

#include <vector>

namespace patchfeed::test {
namespace {

// For a chunk of 100 bytes, whose next unknown read is far off.
std::optional<size_t> choice(double decoding, const std::vector<CutoutCosts::Read>& reads) {
  return cutouts_to_keep({100, decoding, reads, 1000});
}

TEST(CutoutChoice, KeepsWhatCostsLessThanDecodingAgain) {
  EXPECT_EQ(choice(1000, {}), 0);
  EXPECT_EQ(choice(1000, {{10, 20}, {30, 10}}), 2);
  EXPECT_EQ(choice(1000, {{10, 20}, {60, 50}, {70, 10}}), 1) << "the second takes 3000 as a cutout";
  EXPECT_EQ(choice(1000, {{500, 1}}), 1) << "a sliver is worth a long wait";
  EXPECT_EQ(choice(1000, {{500, 3}}), 0);
}

TEST(CutoutChoice, KeepsTheChunkWhereItsCutoutsAreLargerOrThereIsRoom) {
  EXPECT_EQ(choice(1000, {{5, 80}, {6, 80}, {7, 80}}), std::nullopt);
  EXPECT_EQ(choice(worth_of_decoding(10'000, 0.1, 0.35), {{10, 20}}), std::nullopt);
  EXPECT_EQ(choice(worth_of_decoding(10'000, 0.1, 0.05), {{10, 20}}), 1);
}

TEST(CutoutChoice, ServesFirmReadsAtAnyCost) {
  EXPECT_EQ(choice(1, {{10, 20}, {20, 20}, {30, 20}}), 0);
  EXPECT_EQ(choice(1, {{10, 20}, {20, 20, true}, {30, 20}}), 2);
}

}  // namespace
}  // namespace patchfeed::test
