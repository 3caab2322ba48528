#include <algorithm>
#include <mutex>
#include <set>

#include "catalog/instance_index.h"
#include "catalog/statistics.h"
#include "catalog/tally_index.h"
#include "support/scratch.h"

namespace patchfeed::test {
namespace {

// One volume of many slabs.
class Pass : public testing::Test, public Reporter {
 protected:
  void progress(std::string_view /*task*/, int64_t done, int64_t total) override {
    const std::lock_guard lock(mutex);
    shares.push_back(static_cast<double>(done) / static_cast<double>(total));
  }
  void warn(const std::string& /*message*/) override {}

  CatalogSpec spec() {
    const std::string path = scratch.write("volume", std::string(8 * kMiB, 1));
    return {.sources = {{.name = "x", .paths = {path}, .raw = RawLayout{{128, 256, 256}}}}, .spatial_rank = 3};
  }

  void SetUp() override { shares.clear(); }

  void expect_steady_progress() {
    EXPECT_TRUE(std::ranges::is_sorted(shares));
    EXPECT_GE(std::set(shares.begin(), shares.end()).size(), 8U);
    EXPECT_EQ(shares.back(), 1);
    EXPECT_LE(std::ranges::count(shares, 1.0), 2);
  }

  std::mutex mutex;
  std::vector<double> shares;
  Scratch scratch;
  Storage storage{{.cache_dir = scratch.path("cache")}};
  Catalog catalog{storage, spec(), {}, 1, *this};
  StatisticsQuery two_passes{.percentiles = std::array{1.0, 99.0}};
};

TEST_F(Pass, ATallyShowsProgressWithinAVolume) {
  const TallyIndex index(storage, catalog, {TargetSpec::Kind::kNonZero, 0}, 1, *this);
  expect_steady_progress();
}

TEST_F(Pass, AnIndexOfInstancesShowsProgressWithinAVolume) {
  const InstanceIndex index(storage, catalog, {TargetSpec::Kind::kInstances, 0}, 1, *this);
  expect_steady_progress();
}

TEST_F(Pass, ASubjectsStatisticsShowProgressWithinAVolume) {
  const SubjectStatistics statistics(storage, catalog, two_passes, "measuring", 1, *this);
  expect_steady_progress();
}

TEST_F(Pass, ADatasetsStatisticsShowProgressWithinAVolume) {
  measure(storage, catalog, two_passes, "measuring", 1, *this);
  expect_steady_progress();
}

}  // namespace
}  // namespace patchfeed::test
