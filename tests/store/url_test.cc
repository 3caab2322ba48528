#include "base/url.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "store/roots.h"

namespace patchfeed {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Url, IsNormalisedBelowItsHost) {
  EXPECT_EQ(normal_path("s3://b/x//y/../z/"), "s3://b/x/z");
  EXPECT_EQ(normal_path("s3://b/../../c"), "s3://b/c");
  EXPECT_EQ(normal_path("http://h:80/"), "http://h:80");
  EXPECT_EQ(normal_path("s3://b/what?.npy"), "s3://b/what?.npy");
  EXPECT_EQ(find_inner("http://h:80/a.h5:/x"), 16);
  EXPECT_EQ(find_inner("s3://b/a.zarr"), std::string::npos);
}

TEST(Url, KeepsItsSecretsApart) {
  const std::string safe = without_secrets("https://me:pass@h/a.h5?sv=1&sig=old:/inner");
  EXPECT_THAT(safe, testing::MatchesRegex("https://signed-[0-9a-f]{16}@h/a.h5:/inner"));
  EXPECT_EQ(without_secrets(safe), safe);
  EXPECT_EQ(without_secrets("https://me:pass@h/a.h5?sv=2&sig=new:/inner"), safe);
  EXPECT_EQ(secrets_of(Url(safe)).query, "sv=2&sig=new");
  EXPECT_EQ(secrets_of(Url(safe)).user_and_password, "me:pass");
  EXPECT_NE(without_secrets("https://h/get?token=1"), without_secrets("https://h/get?token=2"));
  EXPECT_NE(without_secrets("https://h/a?versionId=1&sig=x"), without_secrets("https://h/a?versionId=2&sig=x"));
  EXPECT_EQ(redacted("https://me:pass@h/a?sig=x: gone, as is 'az://c/b?sig=y'"), "https://h/a: gone, as is 'az://c/b'");
}

TEST(Url, StaysUnderTheRoots) {
  const Roots roots({"/", "lake=s3://b/open", "http://Host:80/pub/"});
  EXPECT_EQ(roots.resolve(roots.expand("root://lake/a.zarr/")), "s3://b/open/a.zarr");
  EXPECT_EQ(roots.resolve("http://host/pub"), "http://host/pub");
  for (const char* url : {"s3://b/opener/a", "s3://b/open/../a", "s3://b", "gs://b/open/a", "https://host/pub/a",
                          "http://host:81/pub/a", "http://host/pub/%2e%2e/a", "http://host/pub/..%2Fa",
                          "http://host/pub/..;/a", "http://host@other/pub/a", "http://host/a?sig=secret"}) {
    try {
      ADD_FAILURE() << roots.resolve(url);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("outside the daemon's roots"));
      EXPECT_THAT(error.what(), Not(HasSubstr("secret")));
    }
  }
}

}  // namespace
}  // namespace patchfeed
