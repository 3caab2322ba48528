#include "sampling/locality.h"

#include <gtest/gtest.h>

#include <map>
#include <set>

namespace patchfeed::test {
namespace {

TEST(Locality, TheLanesCoverTheTourOnce) {
  for (const int64_t samples : {1, 7, 12, 100}) {
    for (const int64_t window : {1, 3, 12, 20}) {
      std::set<int64_t> places;
      for (int64_t index = 0; index < samples; ++index) places.insert(place_in_tour(index, samples, window));
      EXPECT_EQ(std::ssize(places), samples);
      EXPECT_EQ(*places.rbegin(), samples - 1);
    }
  }
}

TEST(Locality, SubjectsGetEvenSharesWithItAndWithout) {
  for (const std::optional<Locality>& locality : {std::optional<Locality>(), std::optional(Locality{3})}) {
    const SamplerSpec spec{.samples = 103, .locality = locality};
    std::map<int64_t, int> visits;
    for (int64_t index = 0; index < spec.samples; ++index) ++visits[even_visit(spec, 5, 10, 2, index).subject];
    std::multiset<int> shares;
    for (const auto& [subject, count] : visits) shares.insert(count);
    EXPECT_EQ(shares, (std::multiset{10, 10, 10, 10, 10, 10, 10, 11, 11, 11}));
  }
}

TEST(Locality, ALaneStaysWithOneSubjectUntilItsShareIsDrawn) {
  const SamplerSpec spec{.samples = 120, .locality = Locality{3}};
  int changes = 0;
  for (int64_t index = 3; index < spec.samples; ++index) {
    changes += even_visit(spec, 5, 12, 0, index).subject != even_visit(spec, 5, 12, 0, index - 3).subject ? 1 : 0;
  }
  EXPECT_EQ(changes, 12 - 3);
}

TEST(Locality, BlocksHoldEveryPointOfALatticeOnce) {
  const Lattice lattice{.first = {3, 1}, .count = {7, 10}, .stride = {2, 1}};
  std::set<std::pair<int64_t, int64_t>> voxels;
  for (int64_t nth = 0; nth < lattice.size(); ++nth) {
    const BlockPoint point = find_in_blocks(lattice, {6, 4}, 1, 0, 0, nth);
    EXPECT_LE(point.block.size(), 3 * 4);
    const Coords voxel = point.block.at(point.nth);
    voxels.emplace(voxel[0], voxel[1]);
  }
  std::set<std::pair<int64_t, int64_t>> all;
  for (int64_t nth = 0; nth < lattice.size(); ++nth) all.emplace(lattice.at(nth)[0], lattice.at(nth)[1]);
  EXPECT_EQ(voxels, all);
}

}  // namespace
}  // namespace patchfeed::test
