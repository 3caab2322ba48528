#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <numeric>

#include "base/budget.h"
#include "base/number.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/schedule.h"
#include "base/system.h"
#include "base/text.h"
#include "base/unicode.h"
#include "support/scratch.h"

namespace patchfeed::test {
namespace {

RC_GTEST_PROP(Permutation, IsOneToOne, (uint64_t seed)) {
  const int64_t size = *rc::gen::inRange(1, 3000);
  const Permutation permute(size, draw(seed, DrawStream::kDenseOrder, 0, 0));
  std::vector<bool> seen(size);
  for (int64_t i = 0; i < size; ++i) seen.at(permute(i)) = true;
  RC_ASSERT(std::count(seen.begin(), seen.end(), true) == size);
}

TEST(Permutation, MakesEveryOrderOfASmallSetEquallyLikely) {
  constexpr int kKeys = 24000;
  std::map<int64_t, double> counts;
  for (int key = 0; key < kKeys; ++key) {
    const Permutation permute(4, draw(1, DrawStream::kSubjectOrder, 0, key));
    ++counts[permute(0) * 16 + permute(1) * 4 + permute(2)];
  }
  ASSERT_EQ(counts.size(), 24);
  double chi_square = 0;
  for (const auto& [order, count] : counts) chi_square += (count - 1000) * (count - 1000) / 1000;
  EXPECT_LT(chi_square, 49.7);  // the 99.9th percentile for 23 degrees of freedom
}

RC_GTEST_PROP(Schedule, RanksShareTheRestOfTheEpochExactly, ()) {
  Schedule schedule{*rc::gen::inRange(1, 200), *rc::gen::inRange(1, 20), 0, *rc::gen::inRange(1, 6), LastBatch::kPad};
  const int64_t restored = *rc::gen::inRange<int64_t>(0, schedule.samples + 1);
  int64_t next = restored;
  for (int64_t step = 0; step < schedule.steps(restored); ++step) {
    RC_ASSERT(schedule.consumed({0, restored, step}) == next);
    for (schedule.rank = 0; schedule.rank < schedule.world; ++schedule.rank) {
      RC_ASSERT(schedule.first_index({0, restored, step}) == next);
      next += schedule.rows({0, restored, step});
    }
  }
  RC_ASSERT(next >= schedule.samples);
  RC_ASSERT(next - schedule.samples < schedule.batch * schedule.world);
}

TEST(Budget, RefusesWithTheBytesNeededAndFree) {
  Budget budget(1000);
  {
    const Budget::Share share = budget.reserve(700, "the first");
    EXPECT_TRUE(fails(ErrorCode::kResources, {"the second", "(400 bytes)", "(300 bytes)", "--memory"},
                      [&] { budget.reserve(400, "the second"); }));
  }
  EXPECT_EQ(budget.unreserved(), 1000);
}

TEST(Budget, TakesLoansBackForAReservation) {
  Budget budget(1000);
  std::vector<Budget::Share> loans;
  while (auto loan = budget.try_borrow(100)) loans.push_back(std::move(*loan));
  EXPECT_EQ(loans.size(), 10);
  budget.set_reclaimer([&] {
    loans.pop_back();
    return true;
  });
  const Budget::Share share = budget.reserve(250, "a stream");
  EXPECT_EQ(budget.borrowed(), 700);
}

TEST(Text, ParsesSizes) {
  EXPECT_EQ(parse_bytes("256MiB", ""), 256 * kMiB);
  EXPECT_EQ(parse_bytes("1.5 g", ""), 1536 * kMiB);
  EXPECT_EQ(parse_bytes("2Gi", ""), 2 * kGiB);
  EXPECT_EQ(parse_bytes("500MB", ""), 500'000'000);
  EXPECT_EQ(parse_bytes("0", ""), 0);
  for (const char* wrong : {"", "lots", "-1", "1X", "1MiBs", "nan", "9999999999T"}) {
    EXPECT_TRUE(fails(ErrorCode::kUsage, {"--memory"}, [&] { parse_bytes(wrong, "--memory"); })) << wrong;
  }
}

TEST(Text, EscapesWhatCouldDriveATerminal) {
  EXPECT_EQ(printable("scan é \x1b[2J \xff \xc2\x9b"), "scan é \\x1b[2J \\xff \\xc2\\x9b");
}

TEST(Text, EscapesWhatIsNotUtf8) {
  EXPECT_EQ(printable("語😀"), "語😀");
  // Overlong, a surrogate, beyond Unicode, and cut short.
  EXPECT_EQ(printable("\xc0\xaf \xed\xa0\x80 \xf4\x90\x80\x80 \xe8\xaa"),
            R"(\xc0\xaf \xed\xa0\x80 \xf4\x90\x80\x80 \xe8\xaa)");
}

TEST(Text, DecodesUtf16WhereverThePiecesEnd) {
  const std::u16string_view units = u"\ufeffa語😀z";
  std::string bytes(reinterpret_cast<const char*>(units.data()), 2 * units.size());
  for (int order = 0; order < 2; ++order) {
    for (size_t cut = 2; cut <= bytes.size(); ++cut) {
      TextDecoder decoder("t");
      const std::string first = decoder.decode(bytes.substr(0, cut), false);
      EXPECT_EQ(first + decoder.decode(bytes.substr(cut), true), "a語😀z");
    }
    EXPECT_TRUE(fails(ErrorCode::kData, {"t.csv", "cut short"}, [&] { decode_text(bytes.substr(0, 8), "t.csv"); }));
    for (size_t at = 0; at < bytes.size(); at += 2) std::swap(bytes[at], bytes[at + 1]);
  }
  EXPECT_EQ(decode_text("\ufeffé", "t"), "é");
}

TEST(Text, ANumberIsAllOfItsText) {
  EXPECT_EQ(parse_number<double>(" +1.5e1\r\n"), 15);
  EXPECT_EQ(parse_number<uint64_t>("18446744073709551615"), UINT64_MAX);
  EXPECT_EQ(parse_number<uint8_t>("fF", 16), 255);
  for (const char* wrong : {"", " ", "+", "+-1", "1 2", "1.0", "1x", "128"}) {
    EXPECT_FALSE(parse_number<int8_t>(wrong)) << wrong;
  }
}

TEST(Parallel, RethrowsTheLowestFailure) {
  EXPECT_TRUE(fails(ErrorCode::kData, {"item 3"}, [] {
    run_in_parallel(100, 4, [](int64_t item) {
      if (item >= 3) throw Error(ErrorCode::kData, "item " + std::to_string(item) + ".");
    });
  }));
}

TEST(UsableCpus, FollowsTheTightestCgroupQuota) {
  const Scratch unlimited;
  if (usable_cpus(unlimited.folder()) < 2) GTEST_SKIP() << "with one CPU, a quota of one shows nothing";
  unlimited.write("proc/self/cgroup", "0::/a\n");
  unlimited.write("sys/fs/cgroup/a/cpu.max", "max 100000\n");
  EXPECT_GE(usable_cpus(unlimited.folder()), 2);

  const Scratch v2;
  v2.write("proc/self/cgroup", "0::/pod/container\n");
  v2.write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  v2.write("sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
  EXPECT_EQ(usable_cpus(v2.folder()), 1);

  const Scratch v1;
  v1.write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n");
  v1.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  v1.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(usable_cpus(v1.folder()), 1);
}

}  // namespace
}  // namespace patchfeed::test
