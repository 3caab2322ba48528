#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/error.h"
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
  DiskCache::Entry require(Storage& storage, char letter) {
    const auto build = [this, letter](DiskCache::Write write, Heartbeat) {
      ++builds;
      const std::string content(1000, letter);
      write(0, std::as_bytes(std::span(content)));
    };
    return storage.disk_cache.require({Digest().add(letter), "raw", "source", 1000, true, build}, [] {});
  }

  static bool holds(const DiskCache::Entry& entry, char letter) {
    return entry.extent.file->read_text(entry.extent.offset, entry.extent.size) == std::string(1000, letter);
  }

  static void set_last_use(const DiskCache::Entry& entry, time_t time) {
    const std::array<timespec, 2> times{{{time, 0}, {time, 0}}};
    utimensat(AT_FDCWD, entry.extent.file->real_path().c_str(), times.data(), 0);
  }

  Scratch scratch;
  std::atomic<int> builds = 0;
};

TEST_F(DiskCacheTest, AnEntryIsBuiltOnceForAllThreadsAndDaemons) {
  Storage first = daemon(kMiB);
  Storage second = daemon(kMiB);
  run_in_parallel(8, 8, [&](int64_t i) { EXPECT_TRUE(holds(require(i % 2 == 0 ? first : second, 'a'), 'a')); });
  EXPECT_EQ(builds, 1);
}

TEST_F(DiskCacheTest, TheLeastRecentlyUsedEntryIsEvicted) {
  Storage storage = daemon(2500);
  set_last_use(require(storage, 'a'), 200);
  set_last_use(require(storage, 'b'), 100);
  EXPECT_FALSE(require(storage, 'c').temporary);
  require(storage, 'a');
  EXPECT_EQ(builds, 3);
  EXPECT_EQ(storage.disk_cache.folder().list().size(), 2);
}

TEST_F(DiskCacheTest, EntriesInUseStayAndTheNewcomerIsTemporary) {
  Storage storage = daemon(2500);
  const std::array entries{require(storage, 'a'), require(storage, 'b'), require(storage, 'c')};
  EXPECT_FALSE(entries[1].temporary);
  EXPECT_TRUE(entries[2].temporary);
  EXPECT_TRUE(holds(entries[0], 'a') && holds(entries[2], 'c'));
}

TEST_F(DiskCacheTest, WithNoQuotaOrNoUsableFolderEntriesAreTemporary) {
  scratch.write("file", "in the way");
  Storage off = daemon(0);
  Storage blocked = daemon(kMiB, "file");
  for (Storage* storage : {&off, &blocked}) {
    const DiskCache::Entry entry = require(*storage, 'a');
    EXPECT_TRUE(entry.temporary && holds(entry, 'a'));
    EXPECT_TRUE(storage->disk_cache.folder().list().empty());
  }
}

TEST_F(DiskCacheTest, AnEntryThatWasRemovedOrCutShortIsBuiltAgain) {
  Storage storage = daemon(kMiB);
  std::filesystem::resize_file(require(storage, 'a').extent.file->real_path(), 10);
  const DiskCache::Entry entry = require(storage, 'a');
  std::filesystem::remove(entry.extent.file->real_path());
  EXPECT_TRUE(holds(entry, 'a'));
  EXPECT_EQ(builds, 3);
}

TEST_F(DiskCacheTest, AFailedBuildLeavesNothing) {
  Storage storage = daemon(kMiB);
  const auto build = [](DiskCache::Write write, Heartbeat) {
    write(0, std::array<std::byte, 1000>{});
    fail(ErrorCode::kData, "damaged");
  };
  EXPECT_TRUE(fails(ErrorCode::kData, {"damaged"}, [&] {
    storage.disk_cache.require({Digest().add('a'), "raw", "source", 1000, true, build}, [] {});
  }));
  EXPECT_TRUE(holds(require(storage, 'a'), 'a'));
}

TEST_F(DiskCacheTest, OtherPeoplesFilesAreNeverEvicted) {
  const std::string notes = scratch.write("cache/v1/notes.txt", std::string(5000, 'x'));
  Storage storage = daemon(1500);
  require(storage, 'a');
  EXPECT_FALSE(require(storage, 'b').temporary);
  EXPECT_TRUE(std::filesystem::exists(notes));
}

}  // namespace
}  // namespace patchfeed::test
