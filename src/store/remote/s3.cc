#include <algorithm>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/url.h"
#include "store/remote/aws_settings.h"
#include "store/remote/cloud.h"
#include "store/remote/signing.h"
#include "store/remote/xml.h"

namespace patchfeed::remote {
namespace {

class S3 final : public Cloud {
 public:
  S3(HttpClient& client, bool instance_metadata, const AwsSettings& settings)
      : endpoint_(settings.endpoint("s3")), region_(settings.region()), credentials_([&client, instance_metadata] {
          return AwsSettings().find_credentials(client, instance_metadata);
        }) {}

  Request request_for(const Call& call) override {
    const std::string region = region_of(call.bucket);
    Request request{call.method(), bucket_url(call.bucket, region) + "/", call.headers, call.body};
    if (call.kind == Call::Kind::kList) {
      Query query{{"list-type", "2"}, {"encoding-type", "url"}, {"prefix", call.key}};
      if (call.by_folders) query["delimiter"] = "/";
      if (!call.page.empty()) query["continuation-token"] = call.page;
      if (!Url(request.url).key.empty()) request.url.pop_back();
      request.url += "?" + query_text(query);
    } else {
      request.url += percent_encoded(call.key, "/");
    }
    const Credentials credentials = credentials_.get();
    if (!credentials.source.empty()) sign_for_aws(request, credentials, region, "s3", std::time(nullptr));
    return request;
  }

  bool learns_from(const Call& call, const Response& refusal) override {
    const std::string code = refusal.fault_code();
    if (code == "ExpiredToken" || code == "TokenRefreshRequired") return credentials_.discard();
    std::string region = refusal.header("x-amz-bucket-region");
    (void)read_xml(refusal.body, [&](std::string_view path, const std::string& text) {
      if (path == "/Error/Region") region = text;
    });
    const bool is_misdirected = refusal.status == 301 || refusal.status == 307 || refusal.status == 400;
    // It becomes part of a host's name.
    const bool is_name = region.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
    if (!is_misdirected || region.empty() || !is_name) return false;
    const std::lock_guard lock(mutex_);
    regions_[call.bucket] = region;
    return true;
  }

  [[nodiscard]] Page page_in(const std::string& body) const override {
    Page page;
    ObjectStatus status{FileStatus::Kind::kFile};
    std::string key;
    bool is_encoded = false;
    (void)read_xml(body, [&](std::string_view path, const std::string& text) {
      if (path.ends_with("/Contents/Key")) key = text;
      if (path.ends_with("/Contents/ETag")) status.etag = text;
      if (path.ends_with("/Contents/Size")) status.size = std::strtoll(text.c_str(), nullptr, 10);
      if (path.ends_with("/Contents")) page.entries.emplace_back(key, status);
      if (path.ends_with("/CommonPrefixes/Prefix"))
        page.entries.emplace_back(text, ObjectStatus{FileStatus::Kind::kFolder});
      if (path.ends_with("/NextContinuationToken")) page.next = text;
      if (path.ends_with("/EncodingType")) is_encoded = text == "url";
      page.is_valid = path.starts_with("/ListBucket");
    });
    if (!is_encoded) return page;
    for (auto& [name, unused] : page.entries) {
      std::ranges::replace(name, '+', ' ');
      name = percent_decoded(name);
    }
    return page;
  }

  std::string location() override { return redacted(endpoint_); }

  std::string access_remedy() override {
    const std::string source = credentials_.get().source;
    if (!source.empty()) {
      return fmt::format(
          "check that the credentials from {} are valid and allow it, or for a public bucket set "
          "AWS_NO_SIGN_REQUEST=YES",
          source);
    }
    return fmt::format("no credentials were used: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, {}",
                       kInstanceHint);
  }

 private:
  std::string region_of(const std::string& bucket) {
    const std::lock_guard lock(mutex_);
    const auto found = regions_.find(bucket);
    return found == regions_.end() ? region_ : found->second;
  }

  [[nodiscard]] std::string bucket_url(const std::string& bucket, const std::string& region) const {
    if (!endpoint_.empty()) return endpoint_ + "/" + percent_encoded(bucket);
    // Amazon's certificate covers one label of a host's name.
    const bool is_label = bucket.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
    if (is_label) return fmt::format("https://{}.s3.{}.{}", bucket, region, aws_domain(region));
    return fmt::format("https://s3.{}.{}/{}", region, aws_domain(region), percent_encoded(bucket));
  }

  const std::string endpoint_;
  const std::string region_;
  RenewedCredentials credentials_;
  std::mutex mutex_;
  std::map<std::string, std::string> regions_;  // of the buckets that lie elsewhere
};

}  // namespace

std::unique_ptr<Cloud> make_s3(HttpClient& client, bool instance_metadata) {
  return std::make_unique<S3>(client, instance_metadata, AwsSettings());
}

}  // namespace patchfeed::remote
