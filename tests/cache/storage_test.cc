#include "cache/storage.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <numeric>

#include "cache/reader.h"
#include "support/scratch.h"

namespace patchfeed::test {
namespace {

namespace fs = std::filesystem;

// Each 32-bit word holds its own number. The file spans three windows.
class Words : public testing::Test {
 protected:
  static constexpr int64_t kWords = 9 * kMiB / 4;
  static std::string write(const Scratch& folder, int64_t count = kWords) {
    std::vector<uint32_t> words(count);
    std::iota(words.begin(), words.end(), 0);
    return folder.write("words", {reinterpret_cast<const char*>(words.data()), words.size() * 4});
  }
  static uint32_t word_at(const std::byte* address) {
    uint32_t word = 0;
    std::memcpy(&word, address, sizeof word);
    return word;
  }
};

RC_GTEST_FIXTURE_PROP(Words, ReaderDeliversEachElementOfABoxOnce, ()) {
  static const Scratch scratch;
  static const std::string path = write(scratch);
  // The small budget has room for one window, so that mapped and unmapped pieces mix.
  Storage storage({.memory = *rc::gen::element(5 * kMiB, kGiB)});
  const Coords shape = *rc::gen::element(Coords{130, 130, 130}, Coords{4, 40, 14000}, Coords{2, 2, 500000});
  const bool fortran = *rc::gen::arbitrary<bool>();
  const StridedLayout layout{12, fortran ? Coords{4, 4 * shape[0], 4 * shape[0] * shape[1]} : c_strides(shape, 4), 4};
  Box box;
  for (const int64_t length : shape) {
    const int64_t size =
        *rc::gen::resize(100, rc::gen::inRange<int64_t>(1, std::min<int64_t>(length, length > 1e5 ? 70000 : 24) + 1));
    box.size.push_back(size);
    box.start.push_back(*rc::gen::resize(100, rc::gen::inRange<int64_t>(0, length - size + 1)));
  }

  const auto file = storage.files.open(path);
  std::vector<int> deliveries(box.size.product());
  int64_t wrong = 0;
  Reader reader(*rc::gen::element(IoMode::kPread, IoMode::kMapIfRoom, IoMode::kMap, IoMode::kMapInPassing));
  reader.read(*file, layout, box, [&](const View& piece) {
    for (int64_t z = piece.box.start[0]; z < piece.box.end(0); ++z) {
      for (int64_t y = piece.box.start[1]; y < piece.box.end(1); ++y) {
        const std::byte* row = piece.at({z, y, piece.box.start[2]});
        for (int64_t x = piece.box.start[2]; x < piece.box.end(2); ++x, row += piece.strides[2]) {
          const int64_t offset = 12 + z * layout.strides[0] + y * layout.strides[1] + x * layout.strides[2];
          wrong += word_at(row) == offset / 4 ? 0 : 1;
          ++deliveries.at(((z - box.start[0]) * box.size[1] + y - box.start[1]) * box.size[2] + x - box.start[2]);
        }
      }
    }
  });
  RC_ASSERT(wrong == 0);
  RC_ASSERT(std::count(deliveries.begin(), deliveries.end(), 1) == box.size.product());
  RC_ASSERT(storage.budget.borrowed() <= storage.budget.total());
}

TEST_F(Words, TruncationUnderAMappingIsAnErrorNotACrash) {
  for (const IoMode mode : {IoMode::kMap, IoMode::kPread}) {
    const Scratch scratch;
    Storage storage({});
    const auto file = storage.files.open(write(scratch));
    uint32_t word = 0;
    const auto read_word = [&] {
      Reader(mode).read(*file, {0, {4}, 4}, {{500000}, {1}}, [&](const View& piece) { word = word_at(piece.data); });
    };
    read_word();
    EXPECT_EQ(word, 500000);
    fs::resize_file(scratch.path("words"), 100);
    EXPECT_TRUE(fails(ErrorCode::kData, {"words", "truncated"}, read_word));
    EXPECT_TRUE(fails(ErrorCode::kData, {"words", "truncated"}, read_word));
  }
}

// 41 planes of 1 MiB after a header, so that a box takes several mappings and the last plane no whole huge page.
class InPassing : public Words {
 protected:
  static constexpr int64_t kHeaderWords = 3;
  static constexpr int64_t kSide = 512;

  void SetUp() override {
    Storage storage({});
    if (read(storage, large_) == 0) {
      GTEST_SKIP() << "this kernel or file system does not cache a newly written file in huge pages";
    }
  }

  // Checks every word. Returns the most that was borrowed while a piece was in use.
  int64_t read(
      Storage& storage, const Box& box, const std::function<void()>& before_piece = [] {}) {
    int64_t borrowed = 0;
    int64_t right = 0;
    const StridedLayout layout{4 * kHeaderWords, c_strides({41, kSide, kSide}, 4), 4};
    Reader(IoMode::kMapInPassing).read(*storage.files.open(path_), layout, box, [&](const View& piece) {
      before_piece();
      borrowed = std::max(borrowed, storage.budget.borrowed());
      for_each_tile(piece.box, {1, 1, piece.box.size[2]}, [&](const Box& row) {
        const int64_t first = kHeaderWords + (row.start[0] * kSide + row.start[1]) * kSide + row.start[2];
        for (int64_t x = 0; x < row.size[2]; ++x) right += word_at(piece.at(row.start) + 4 * x) == first + x ? 1 : 0;
      });
    });
    EXPECT_EQ(right, box.size.product());
    EXPECT_EQ(storage.budget.borrowed(), 0);
    return borrowed;
  }

  const Scratch scratch_;
  const std::string path_ = write(scratch_, kHeaderWords + 41 * kSide * kSide);
  const Descriptor descriptor_{open(path_.c_str(), O_RDONLY)};
  const Box large_{{1, 7, 411}, {40, 505, 101}};
};

TEST_F(InPassing, ALargeBoxIsMappedWithinTheBudgetAndASmallOneIsNot) {
  Storage roomy({});
  const int64_t borrowed = read(roomy, large_);
  EXPECT_GT(borrowed, 8 * kMiB);
  EXPECT_LE(borrowed, 21 * kMiB);
  EXPECT_EQ(read(roomy, {{5, 5, 5}, {1, 75, 75}}), 0);
  Storage tight({.memory = 4 * kMiB});
  EXPECT_EQ(read(tight, large_), 0);
}

TEST_F(InPassing, WhatIsNotCachedIsNotMapped) {
  fsync(descriptor_.get());
  posix_fadvise(descriptor_.get(), 0, 0, POSIX_FADV_DONTNEED);
  unsigned char cached = 0;
  mincore(Mapping(1, PROT_READ, MAP_SHARED, descriptor_.get(), 8 * kMiB).data(), 1, &cached);
  if (cached != 0) GTEST_SKIP() << "this file system keeps its files in memory";
  Storage storage({});
  EXPECT_EQ(read(storage, {{1, 7, 411}, {40, 100, 101}}), 0);
}

TEST_F(InPassing, TruncationUnderTheMappingIsAnErrorNotACrash) {
  Storage storage({});
  const auto truncate = [&] {
    EXPECT_GT(storage.budget.borrowed(), 0);
    fs::resize_file(path_, 100);
  };
  EXPECT_TRUE(fails(ErrorCode::kData, {"words", "truncated"}, [&] { read(storage, large_, truncate); }));
}

TEST(FileTable, BoundsDescriptorsAndNoticesAChangeOnReopening) {
  const auto descriptors = [] { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); };
  const Scratch scratch;
  Storage storage({});
  FileTable table(*storage.store, storage.budget, storage.blocks, "", 4);
  const auto before = descriptors();
  std::vector<std::shared_ptr<const File>> files;
  files.reserve(50);
  for (int i = 0; i < 50; ++i) files.push_back(table.open(scratch.write(std::to_string(i), std::to_string(i))));
  for (int i = 0; i < 100; ++i) EXPECT_EQ(files[i % 50]->read_text(0, 9), std::to_string(i % 50));
  EXPECT_LE(descriptors(), before + 4);
  fs::permissions(scratch.path("10"), fs::perms::owner_read);
  EXPECT_EQ(files[10]->read_text(0, 9), "10");
  scratch.write("20", "other");
  EXPECT_TRUE(fails(ErrorCode::kData, {"/20", "changed"}, [&] { (void)files[20]->read_text(0, 9); }));
}

TEST(Roots, RefuseWhateverLeadsOutside) {
  const Scratch scratch;
  scratch.write("data/scan", "");
  scratch.write("data-private/secret", "");
  fs::create_symlink("../data-private/secret", scratch.path("data/link"));
  fs::create_symlink("../data-private/absent", scratch.path("data/dangling"));
  fs::create_symlink("scan", scratch.path("data/inner"));
  const Roots roots({"scans=" + scratch.path("data")});
  EXPECT_EQ(roots.resolve(roots.expand("root://scans/inner")), scratch.path("data/scan"));
  for (const char* name : {"data-private/secret", "data/../data-private/absent", "data/link", "data/dangling"}) {
    EXPECT_TRUE(fails(ErrorCode::kAccess, {"--root " + scratch.path("data-private")},
                      [&] { (void)roots.resolve(scratch.path(name)); }));
  }
  EXPECT_TRUE(fails(ErrorCode::kAccess, {"--root other=DIR"}, [&] { (void)roots.expand("root://other/scan"); }));
}

}  // namespace
}  // namespace patchfeed::test
