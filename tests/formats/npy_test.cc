#include "formats/formats.h"
#include "support/arrays.h"
#include "support/scratch.h"

namespace patchfeed::test {
namespace {

class Npy : public testing::Test {
 protected:
  std::unique_ptr<Volume> open(const std::string& content, const std::string& inner = "") {
    return open_volume(storage, {scratch.write("a.npy", content), inner});
  }
  static std::string with(std::string text, const std::string& old_part, const std::string& new_part) {
    return text.replace(text.find(old_part), new_part.size(), new_part);
  }

  Scratch scratch;
  Storage storage{{.roots = {scratch.folder()}}};
  const std::string good = Array::counting({2, 3}, DType::kInt16).npy(true);
};

TEST_F(Npy, ReadsTheHeader) {
  const ArrayInfo info = open(good)->info();
  EXPECT_EQ(info.shape, Coords({2, 3}));
  EXPECT_EQ(info.encoding.dtype, DType::kInt16);
  EXPECT_TRUE(info.encoding.swapped);
}

TEST_F(Npy, EveryTruncationIsRefusedByName) {
  for (size_t length = 0; length < good.size(); ++length) {
    EXPECT_TRUE(fails(ErrorCode::kData, {"a.npy"}, [&] { open(good.substr(0, length)); })) << length;
  }
}

TEST_F(Npy, LyingHeadersAreRefused) {
  EXPECT_TRUE(fails(ErrorCode::kData, {"impossible shape"}, [&] { open(with(good, "(2,", "(-2,3)}")); }));
  EXPECT_TRUE(
      fails(ErrorCode::kData, {"impossible shape"}, [&] { open(with(good, "(2,", "(9999999999,9999999999)}")); }));
  EXPECT_TRUE(fails(ErrorCode::kData, {"more than 8 axes"}, [&] { open(with(good, "(2,", "(1,1,1,1,1,1,1,1,1)}")); }));
  EXPECT_TRUE(fails(ErrorCode::kData, {"'>c8' is not supported"}, [&] { open(with(good, ">i2", ">c8")); }));
  EXPECT_TRUE(fails(ErrorCode::kData, {"leave out ':/x'"}, [&] { open(good, "/x"); }));
}

}  // namespace
}  // namespace patchfeed::test
