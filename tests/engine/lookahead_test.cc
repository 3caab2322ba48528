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
  EXPECT_EQ(fetching_batches(lookahead, 400, 0), 4 + 3) << "the first few, and the probes";
  lookahead.missed(false, 0);
  EXPECT_EQ(fetching_batches(lookahead, 100, 100), 100);
  EXPECT_EQ(fetching_batches(lookahead, 256, 10'000), 2);
}

TEST(Lookahead, GoesFurtherWhileFetchesAreLateAndBacksOffWhenTheyAreEvicted) {
  Lookahead lookahead;
  const auto run = [&](int batches, bool late) {
    for (int i = 0; i < batches; ++i) {
      lookahead.requested(true, 0);
      for (int task = 0; task < 4; ++task) lookahead.fetched(late, 0);
    }
    return lookahead.fetch_depth();
  };
  EXPECT_EQ(run(10, false), 0);
  EXPECT_EQ(run(8, true), 8);
  EXPECT_EQ(run(10, false), 8);
  for (int task = 0; task < 4; ++task) lookahead.missed(true, 0);
  EXPECT_EQ(lookahead.fetch_depth(), 6) << "once for all that were fetched at the old depth";
  EXPECT_EQ(run(5, true), 6);
  lookahead.requested(false, 0);
  EXPECT_EQ(lookahead.fetch_depth(), 3);
}

TEST(Lookahead, TheWindowHoldsWhatTheAllowanceDoesAndAtLeastOneTask) {
  Lookahead lookahead;
  lookahead.used(1000);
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
