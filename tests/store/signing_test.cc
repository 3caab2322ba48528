#include "store/remote/signing.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "base/system.h"
#include "base/url.h"

namespace patchfeed::remote {
namespace {

namespace fs = std::filesystem;

constexpr std::time_t kTimeOfTheSuite = 1440938160;

// As the store would make the request that the file describes.
Request request_in(const fs::path& path, std::string& body) {
  std::istringstream lines(contents_of(path).value());
  std::string line;
  std::getline(lines, line);
  Request request{.method = line.substr(0, line.find(' '))};
  const std::string target = line.substr(line.find(' ') + 1, line.rfind(' ') - line.find(' ') - 1);
  const size_t mark = std::min(target.find('?'), target.size());
  Query query;
  std::istringstream parameters(target.substr(std::min(mark + 1, target.size())));
  for (std::string one; std::getline(parameters, one, '&');) {
    query[percent_decoded(one.substr(0, one.find('=')))] = percent_decoded(one.substr(one.find('=') + 1));
  }
  while (std::getline(lines, line) && !line.empty()) {
    std::string name = line.substr(0, line.find(':'));
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    request.headers[name] = trimmed(line.substr(line.find(':') + 1));
  }
  std::getline(lines, body, '\0');
  request.body = std::as_bytes(std::span(body));
  request.url = "https://" + request.headers["host"] + percent_encoded(target.substr(0, mark), "/");
  if (!query.empty()) request.url += "?" + query_text(query);
  return request;
}

TEST(Signing, GivesAmazonsSignatureForAPlainGet) {
  Request request{.url = "https://example.amazonaws.com/"};
  sign_for_aws(request, {"test", "AKIDEXAMPLE", "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY"}, "us-east-1", "service",
               kTimeOfTheSuite);
  EXPECT_EQ(
      request.headers["authorization"],
      "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20150830/us-east-1/service/aws4_request, "
      "SignedHeaders=host;x-amz-date, Signature=5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31");
}

TEST(Signing, PassesAmazonsSuite) {
  const std::string suite = environment("AWS_SIGNING_SUITE");
  if (suite.empty()) GTEST_SKIP() << "set AWS_SIGNING_SUITE to tests/aws-signing-test-suite/v4 of awslabs/aws-c-auth";
  int passed = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(suite)) {
    // S3 normalises no path, and we send no header twice, folded or unsigned.
    const std::string name = entry.path().filename();
    if (name.ends_with("-normalized") || name.starts_with("get-header-") || name == "post-sts-header-after") continue;
    const std::string context = contents_of(entry.path() / "context.json").value();
    const size_t start = context.find('{', 1);
    Query keys = members_of(context.substr(start, context.find('}') + 1 - start));
    std::string body;
    Request request = request_in(entry.path() / "request.txt", body);
    if (!body.empty()) request.headers["x-amz-content-sha256"] = sha256_hex(body);
    sign_for_aws(request, {"suite", keys["access_key_id"], keys["secret_access_key"], keys["token"]}, "us-east-1",
                 "service", kTimeOfTheSuite);
    const std::string& header = request.headers["authorization"];
    EXPECT_EQ(header.substr(header.rfind('=') + 1), trimmed(contents_of(entry.path() / "header-signature.txt").value()))
        << name;
    ++passed;
  }
  EXPECT_GE(passed, 20);
  RecordProperty("vectors", passed);
}

TEST(Signing, ReadsTimesAndBase64) {
  EXPECT_EQ(parse_time("2015-08-30T12:36:00Z"), kTimeOfTheSuite);
  EXPECT_EQ(parse_time("2015-08-30T14:36:00.123+02:00"), kTimeOfTheSuite);
  EXPECT_EQ(parse_time("soon"), std::nullopt);
  for (const std::string bytes : {"a", "ab", "abc", "abcd"}) EXPECT_EQ(from_base64(base64(bytes)), bytes);
  EXPECT_EQ(from_base64("not base64!"), std::nullopt);
}

}  // namespace
}  // namespace patchfeed::remote
