#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "store/object_store.h"
#include "store/remote/http_message.h"

namespace patchfeed::remote {

class HttpClient;

// Something to ask of a bucket, in no cloud's terms.
struct Call {
  enum class Kind { kRead, kPut, kRemove, kList };

  Kind kind = Kind::kRead;
  std::string bucket;
  std::string key;    // or the prefix to list
  std::string query;  // that came with the URL
  Headers headers;
  std::span<const std::byte> body;
  // For a listing.
  bool by_folders = false;
  std::string page;

  [[nodiscard]] const char* method() const {
    return kind == Kind::kPut ? "PUT" : kind == Kind::kRemove ? "DELETE" : "GET";
  }
};

struct Page {
  std::vector<std::pair<std::string, ObjectStatus>> entries;  // by whole key
  std::string next;                                           // empty on the last
  bool is_valid = false;
};

// One cloud's addresses, credentials and listings. Thread-safe.
class Cloud {
 public:
  virtual ~Cloud() = default;

  // Signed. Throws kAccess if credentials are named but cannot be had.
  virtual Request request_for(const Call& call) = 0;
  // Whether it learnt from a refusal what may make the call succeed: a bucket's region, or that credentials expired.
  virtual bool learns_from(const Call& call, const Response& refusal) = 0;
  [[nodiscard]] virtual Page page_in(const std::string& body) const = 0;

  // The endpoint or account.
  virtual std::string location() = 0;
  // What to do about a refusal.
  virtual std::string access_remedy() = 0;
};

// They read their settings from the environment. `client` must outlive them.
std::unique_ptr<Cloud> make_s3(HttpClient& client, bool instance_metadata);
std::unique_ptr<Cloud> make_gcs(HttpClient& client, bool instance_metadata);
std::unique_ptr<Cloud> make_azure(HttpClient& client, bool instance_metadata);

}  // namespace patchfeed::remote
