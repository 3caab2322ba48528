#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>

namespace patchfeed::remote {

// By names in lower case.
using Headers = std::map<std::string, std::string>;
// Neither names nor values are encoded.
using Query = std::map<std::string, std::string>;

// Any part of it may be a secret.
struct Request {
  std::string method = "GET";
  std::string url;
  Headers headers;
  std::span<const std::byte> body;
  std::string user_and_password;
  bool bypasses_proxy = false;
};

struct Response {
  int status = 0;
  Headers headers;
  std::string body;  // it may echo a secret

  [[nodiscard]] bool ok() const { return status >= 200 && status < 300; }
  // Empty if there is none.
  [[nodiscard]] std::string header(const std::string& name) const;
  // The service's word for a fault, such as NoSuchKey. It is safe to show.
  [[nodiscard]] std::string fault_code() const;
  // "403 (AccessDenied)"
  [[nodiscard]] std::string status_text() const;
};

std::string query_text(const Query& query);
// The scheme, host and port.
std::string origin_of(const std::string& url);

}  // namespace patchfeed::remote
