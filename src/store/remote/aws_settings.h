#pragma once

#include <map>
#include <string>

#include "store/remote/credentials.h"

namespace patchfeed::remote {

// AWS's variables and its two files, as they are now.
class AwsSettings {
 public:
  // Throws kAccess if AWS_PROFILE names no profile.
  AwsSettings();

  [[nodiscard]] std::string region() const;
  // Of "s3" or "sts". Empty for Amazon's own.
  [[nodiscard]] std::string endpoint(const std::string& service) const;
  // In the order of AWS's command line. Throws kAccess.
  [[nodiscard]] Credentials find_credentials(HttpClient& client, bool instance_metadata) const;

 private:
  [[nodiscard]] std::string value(const std::string& section, const std::string& key) const;
  [[nodiscard]] Credentials from_profile(HttpClient& client, const std::string& name, bool instance_metadata,
                                         int depth) const;
  [[nodiscard]] Credentials assume_role(HttpClient& client, const std::string& source, Query query,
                                        const Credentials& caller) const;
  [[nodiscard]] Credentials from_web_identity(HttpClient& client, const std::string& role, const std::string& file,
                                              const std::string& session) const;

  std::string profile_;
  std::map<std::string, Query> sections_;  // a profile by its bare name; a nested key as "s3.endpoint_url"
};

// "amazonaws.com"
std::string aws_domain(const std::string& region);

}  // namespace patchfeed::remote
