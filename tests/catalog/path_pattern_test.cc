#include "catalog/path_pattern.h"

#include "support/scratch.h"

namespace patchfeed::test {
namespace {

const std::string kWithNul("site\0a", 6);

TEST(PathKeys, AValueWithANulIsRefused) {
  EXPECT_TRUE(fails(ErrorCode::kData, {"site", "NUL"}, [] { PathKeys().set("session", kWithNul); }));
  EXPECT_TRUE(fails(ErrorCode::kData, {"site", "NUL"}, [] { PathKeys().set_stars("/*/{id}", {kWithNul}); }));
}

TEST(PathKeys, AnEntryThatIsCutShortHasNoValue) {
  EXPECT_EQ(value_of_key(kWithNul, "other"), std::nullopt);
  EXPECT_EQ(value_of_key("site", "other"), std::nullopt);
}

}  // namespace
}  // namespace patchfeed::test
