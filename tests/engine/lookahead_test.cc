#include "engine/lookahead.h"

#include <gtest/gtest.h>

namespace patchfeed::test {
namespace {

int fetching_batches(Lookahead& lookahead, int batches, int64_t now) {
  int fetching = 0;
  for (int i = 0; i < batches; ++i) {
    lookahead.requested(true, now);
    fetching += lookahead.fetches() ? 1 : 0;
  }
  return fetching;
}

TEST(Lookahead, WarmDataIsReadDirectlyUntilAReadMisses) {
  Lookahead lookahead;
  EXPECT_EQ(fetching_batches(lookahead, 400, 0), 4) << "the first few";
  lookahead.missed(false, 0);
  EXPECT_EQ(fetching_batches(lookahead, 50, 100), 16) << "a stray miss";
  for (int miss = 0; miss < 100; ++miss) lookahead.missed(false, 100);
  EXPECT_EQ(fetching_batches(lookahead, 50, 2000), 50);
  EXPECT_EQ(fetching_batches(lookahead, 400, 10'000), 1) << "one probe a second at most";
  EXPECT_EQ(fetching_batches(lookahead, 100, 20'000), 1);
  EXPECT_EQ(fetching_batches(lookahead, 20, 30'000), 0) << "and one in 128 batches";
}

TEST(Lookahead, GoesFurtherWhileFetchesAreLateAndBacksOffWhenTheyAreEvicted) {
  Lookahead lookahead;
  lookahead.requested(true, 0);
  const auto fetch = [&](int tasks, bool late) {
    for (int task = 0; task < tasks; ++task) lookahead.fetched(late, 0);
    return lookahead.fetch_depth();
  };
  EXPECT_EQ(fetch(10, false), 0);
  EXPECT_EQ(fetch(8, true), 8);
  EXPECT_EQ(fetch(10, false), 8);
  for (int task = 0; task < 4; ++task) lookahead.missed(true, 0);
  EXPECT_EQ(lookahead.fetch_depth(), 6) << "once for all that were fetched at the old depth";
  EXPECT_EQ(fetch(5, true), 6);
  lookahead.requested(false, 0);
  EXPECT_EQ(lookahead.fetch_depth(), 3);
}

TEST(Lookahead, ComesCloserWhereManyBytesLieReadyForLong) {
  const auto depth_after = [](int64_t bytes, int64_t usual_slack, int64_t least_slack) {
    Lookahead lookahead;
    lookahead.requested(true, 0);
    for (int task = 0; task < 40; ++task) lookahead.fetched(true, 0);
    for (int task = 0; task <= 80; ++task) lookahead.used(bytes, task == 30 ? least_slack : usual_slack, 8000);
    return lookahead.fetch_depth();
  };
  EXPECT_EQ(depth_after(100, 16, 16), 30);
  EXPECT_EQ(depth_after(100, 12, 0), 40) << "a straggler needed all of it";
  EXPECT_EQ(depth_after(10, 12, 12), 40) << "so few bytes crowd nothing";
}

TEST(Lookahead, TheWindowHoldsWhatTheAllowanceDoesAndAtLeastOneTask) {
  Lookahead lookahead;
  lookahead.used(1000, 0, 10'500);
  EXPECT_EQ(lookahead.window(10'500), 10);
  EXPECT_EQ(lookahead.window(10), 1);
}

TEST(Lookahead, ForecastsTwoSecondsWhileChunksAreDecoded) {
  Lookahead lookahead;
  for (int64_t now = 0; now <= 10'000; now += 100) lookahead.requested(true, now);
  EXPECT_EQ(lookahead.forecast_depth(), 0);
  lookahead.decoded();
  EXPECT_EQ(lookahead.forecast_depth(), 21);
}

}  // namespace
}  // namespace patchfeed::test
