#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "base/error.h"
#include "cache/disk_copy.h"
#include "cache/storage.h"
#include "support/scratch.h"

namespace patchfeed::test {
namespace {

class DiskCacheTest : public testing::Test {
 protected:
  Storage daemon(int64_t quota, const std::string& folder = "cache") {
    return Storage({.cache_dir = scratch.path(folder), .cache_size = quota});
  }

  // 1000 times `letter`.
  std::shared_ptr<DiskCopy> copy(Storage& storage, char letter) {
    const auto build = [this, letter](DiskCache::Write write, Heartbeat) {
      ++builds;
      const std::string content(1000, letter);
      write(0, std::as_bytes(std::span(content)));
    };
    return storage.disk_cache.copy({Digest().add(letter), "raw", "source", 1000, build}, storage.budget);
  }

  static Extent require(const std::shared_ptr<DiskCopy>& copy) {
    return copy->require([] {});
  }

  static bool holds(const Extent& extent, char letter) {
    return extent.file->read_text(extent.offset, extent.size) == std::string(1000, letter);
  }

  static void set_last_use(const Extent& extent, time_t time) {
    const std::array<timespec, 2> times{{{time, 0}, {time, 0}}};
    utimensat(AT_FDCWD, extent.file->real_path().c_str(), times.data(), 0);
  }

  static int entries(Storage& storage) {
    int count = 0;
    storage.disk_cache.folder().for_each([&](const CacheFolder::Item&) { ++count; });
    return count;
  }

  Scratch scratch;
  std::atomic<int> builds = 0;
};

TEST_F(DiskCacheTest, AnEntryIsBuiltOnceForAllThreadsAndDaemons) {
  Storage first = daemon(kMiB);
  Storage second = daemon(kMiB);
  run_in_parallel(8, 8, [&](int64_t i) { EXPECT_TRUE(holds(require(copy(i % 2 == 0 ? first : second, 'a')), 'a')); });
  EXPECT_EQ(builds, 1);
}

TEST_F(DiskCacheTest, TheLeastRecentlyUsedEntryIsEvicted) {
  Storage storage = daemon(2500);
  set_last_use(require(copy(storage, 'a')), 200);
  set_last_use(require(copy(storage, 'b')), 100);
  require(copy(storage, 'c'));
  EXPECT_TRUE(copy(storage, 'a')->find().file);
  EXPECT_FALSE(copy(storage, 'b')->find().file);
  EXPECT_EQ(entries(storage), 2);
}

TEST_F(DiskCacheTest, HeldEntriesStayAndTheNewcomerIsTemporary) {
  Storage storage = daemon(2500);
  const std::array copies{copy(storage, 'a'), copy(storage, 'b'), copy(storage, 'c')};
  const std::array held{require(copies[0]), require(copies[1]), require(copies[2])};
  EXPECT_FALSE(copies[1]->is_temporary());
  EXPECT_TRUE(copies[2]->is_temporary());
  EXPECT_TRUE(holds(held[0], 'a') && holds(held[2], 'c'));
}

TEST_F(DiskCacheTest, ACopyThatNobodyHoldsMakesRoomUnderAnyQuota) {
  for (const int64_t quota : {0, 500, 1500}) {
    Storage storage = daemon(quota, std::to_string(quota));
    const std::array copies{copy(storage, 'a'), copy(storage, 'b')};
    require(copies[0]);
    EXPECT_TRUE(copies[0]->find().file);
    require(copies[1]);
    EXPECT_FALSE(copies[0]->find().file);
    EXPECT_TRUE(holds(require(copies[0]), 'a'));
  }
}

TEST_F(DiskCacheTest, TemporaryFilesCountAgainstTheQuota) {
  scratch.write("file", "in the way");
  Storage storage = daemon(2500, "file");
  const std::array copies{copy(storage, 'a'), copy(storage, 'b'), copy(storage, 'c')};
  for (const auto& each : copies) require(each);
  EXPECT_EQ(std::ranges::count_if(copies, [](const auto& each) { return each->find().file != nullptr; }), 2);
  EXPECT_EQ(entries(storage), 0);
}

TEST_F(DiskCacheTest, AThreadKeepsTheTwoCopiesThatItReadsInTurn) {
  Storage storage = daemon(0);
  const std::array copies{copy(storage, 'a'), copy(storage, 'b'), copy(storage, 'c')};
  for (const int turn : {0, 1, 0, 1, 2}) {
    copies.at(turn)->keep_for_this_thread();
    require(copies.at(turn));
  }
  EXPECT_EQ(builds, 3);
  EXPECT_FALSE(copies[0]->find().file);
}

TEST_F(DiskCacheTest, HalfOfTheQuotaMayBeHeldAheadOfTime) {
  Storage storage = daemon(3000);
  const std::array copies{copy(storage, 'a'), copy(storage, 'b')};
  auto admitted = copies[0]->admit_ahead();
  EXPECT_TRUE(admitted && copies[0]->admit_ahead());
  EXPECT_FALSE(copies[1]->admit_ahead());
  admitted.reset();
  EXPECT_TRUE(copies[1]->admit_ahead());
}

TEST_F(DiskCacheTest, NoQuotaLeavesTheFolderAlone) {
  Storage roomy = daemon(kMiB);
  require(copy(roomy, 'a'));
  Storage off = daemon(0);
  EXPECT_TRUE(holds(require(copy(off, 'b')), 'b'));
  EXPECT_EQ(entries(roomy), 1);
}

TEST_F(DiskCacheTest, AnEntryThatWasRemovedOrCutShortIsBuiltAgain) {
  Storage storage = daemon(kMiB);
  const std::string path = require(copy(storage, 'a')).file->real_path();
  std::filesystem::resize_file(path, 10);
  const std::shared_ptr<DiskCopy> again = copy(storage, 'a');
  const Extent extent = require(again);
  std::filesystem::remove(path);
  EXPECT_THROW((void)holds(extent, 'a'), DiskCopy::Removed);
  again->forget(*extent.file);
  EXPECT_TRUE(holds(require(again), 'a'));
  EXPECT_EQ(builds, 3);
}

TEST_F(DiskCacheTest, AFailedBuildLeavesNothing) {
  Storage storage = daemon(kMiB);
  const auto build = [](DiskCache::Write write, Heartbeat) {
    write(0, std::array<std::byte, 1000>{});
    fail(ErrorCode::kData, "damaged");
  };
  EXPECT_TRUE(fails(ErrorCode::kData, {"damaged"}, [&] {
    require(storage.disk_cache.copy({Digest().add('a'), "raw", "source", 1000, build}, storage.budget));
  }));
  EXPECT_TRUE(holds(require(copy(storage, 'a')), 'a'));
}

TEST_F(DiskCacheTest, OtherPeoplesFilesAreNeverEvicted) {
  const std::string notes = scratch.write("cache/v1/notes.txt", std::string(5000, 'x'));
  Storage storage = daemon(1500);
  require(copy(storage, 'a'));
  require(copy(storage, 'b'));
  EXPECT_EQ(entries(storage), 1);
  EXPECT_TRUE(std::filesystem::exists(notes));
}

TEST(VersionTableTest, ItRemembersManyFilesInLittleSpace) {
  constexpr int64_t kFiles = 3000;
  const Scratch scratch;
  VersionTable table(scratch.path("cache"));
  const auto version = [&](int64_t file, int64_t changed, uint64_t attributes) {
    return table.version_of(std::to_string(file), {.changed = changed, .attributes = attributes});
  };
  std::vector<Digest> first(kFiles);
  for (int64_t file = 0; file < kFiles; ++file) first[file] = version(file, 1, 1);
  for (int64_t file = 0; file < kFiles; ++file) {
    ASSERT_EQ(version(file, 2, 2), first[file]) << "after a chmod";
    ASSERT_NE(version(file, 3, 2), first[file]) << "after a rewrite";
  }
  EXPECT_LT(std::filesystem::file_size(scratch.path("cache/.versions-1")), 2 * kMiB);
}

TEST(BuildQueueTest, BuildsRunOneAtATimeWhereTheBudgetHasNoRoom) {
  Budget budget(kGiB);
  const Budget::Share all = budget.reserve(kGiB, "streams");
  BuildQueue queue;
  std::atomic<int> running = 0;
  run_in_parallel(16, 8, [&](int64_t) {
    const auto build = [&] {
      EXPECT_EQ(++running, 1);
      std::this_thread::yield();
      --running;
    };
    queue.run(
        0, budget, kMiB, [] {}, build);
  });
}

}  // namespace
}  // namespace patchfeed::test
