#include <gtest/gtest.h>

#include "engine/workers.h"
#include "support/scratch.h"

namespace patchfeed::test {
namespace {

class ScratchPools : public testing::Test {
 protected:
  // Until one must be waited for, which then goes to `granted_`.
  std::vector<ScratchPool::Lease> take_all(ScratchPool& pool) {
    std::vector<ScratchPool::Lease> leases;
    while (auto lease = pool.take([&](ScratchPool::Lease later) { granted_.push_back(std::move(later)); })) {
      leases.push_back(std::move(lease));
    }
    return leases;
  }

  Storage storage_{{.memory = 100 * kMiB, .cache_size = 0}};
  Workers workers_{storage_, 64};
  std::vector<ScratchPool::Lease> granted_;
};

TEST_F(ScratchPools, StreamsShareOneReservationWhateverTheWorkers) {
  const auto first = workers_.scratch(10 * kMiB);
  EXPECT_EQ(workers_.scratch(10 * kMiB), first);
  EXPECT_EQ(storage_.budget.unreserved(), 90 * kMiB);
  EXPECT_TRUE(fails(ErrorCode::kResources, {"one worker", "--memory"}, [&] { workers_.scratch(91 * kMiB); }));
}

TEST_F(ScratchPools, TheFreeBudgetDecidesHowManyWorkAtOnce) {
  const auto pool = workers_.scratch(10 * kMiB);
  std::vector<ScratchPool::Lease> leases = take_all(*pool);
  EXPECT_EQ(leases.size(), 1 + 4);
  const std::byte* returned = leases.back()->data();
  leases.pop_back();
  ASSERT_EQ(granted_.size(), 1);
  EXPECT_EQ(granted_[0]->data(), returned);
  leases.clear();
  granted_.clear();

  const Budget::Share stream = storage_.budget.reserve(85 * kMiB, "a new stream");
  EXPECT_EQ(take_all(*pool).size(), 1);
}

}  // namespace
}  // namespace patchfeed::test
