#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/system.h"
#include "base/url.h"
#include "store/remote/cloud.h"
#include "store/remote/credentials.h"
#include "store/remote/signing.h"

namespace patchfeed::remote {
namespace {

using Json = nlohmann::json;

std::string base64_for_urls(std::string_view bytes) {
  std::string text = base64(bytes);
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  std::erase(text, '=');
  return text;
}

// A JSON Web Token, which the token endpoint exchanges for an access token.
std::string assertion_of(Query& account, const std::string& path) {
  constexpr int64_t kLifeSeconds = 3600;
  const auto now = static_cast<int64_t>(unix_seconds());
  const Json header{{"alg", "RS256"}, {"typ", "JWT"}, {"kid", account["private_key_id"]}};
  const Json claims{{"iss", account["client_email"]},
                    {"scope", "https://www.googleapis.com/auth/devstorage.read_write"},
                    {"aud", account["token_uri"]},
                    {"iat", now},
                    {"exp", now + kLifeSeconds}};
  const std::string text = base64_for_urls(header.dump()) + "." + base64_for_urls(claims.dump());
  const std::optional<std::string> signature = rsa_sha256(account["private_key"], text);
  if (!signature) fail(ErrorCode::kAccess, "{}: its private_key is damaged; download the key again", path);
  return text + "." + base64_for_urls(*signature);
}

Credentials from_file(HttpClient& client, const std::string& path, const std::string& text) {
  Query account = members_of(text);
  if (account["token_uri"].empty()) account["token_uri"] = "https://oauth2.googleapis.com/token";
  Query form;
  if (account["type"] == "service_account") {
    form = {{"grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"}, {"assertion", assertion_of(account, path)}};
  } else if (account["type"] == "authorized_user") {
    form = {{"grant_type", "refresh_token"}};
    for (const char* name : {"client_id", "client_secret", "refresh_token"}) form[name] = account[name];
  } else {
    fail(ErrorCode::kAccess,
         "{}: is neither a service account's key nor a user's login; give one, or a token in GOOGLE_OAUTH_ACCESS_TOKEN",
         path);
  }
  const std::string body = query_text(form);
  return bearer_token_in(ask_for_credentials(client, path, form_request(endpoint_url(account["token_uri"]), body)),
                         path);
}

Credentials find_credentials(HttpClient& client, bool instance_metadata) {
  if (is_switched_on("GS_NO_SIGN_REQUEST")) return {};
  for (const char* name : {"GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"}) {
    if (const std::string token = first_variable({name}); !token.empty()) return {.source = name, .token = token};
  }
  const std::string named = environment("GOOGLE_APPLICATION_CREDENTIALS");
  std::string folder = environment("CLOUDSDK_CONFIG");
  if (folder.empty()) folder = environment("HOME") + "/.config/gcloud";
  const std::string path = named.empty() ? folder + "/application_default_credentials.json" : named;
  if (const std::optional<std::string> text = contents_of(path)) return from_file(client, path, *text);
  // The value is not shown, since people put the key itself there.
  if (!named.empty()) {
    fail(ErrorCode::kAccess, "GOOGLE_APPLICATION_CREDENTIALS: cannot read the file: {}; check the path", errno_text());
  }
  if (!instance_metadata) return {};
  const std::string source = "the instance's metadata";
  const std::string host = environment("GCE_METADATA_HOST");
  const Request request{.url = endpoint_url(host.empty() ? "metadata.google.internal" : host, "http://") +
                               "/computeMetadata/v1/instance/service-accounts/default/token",
                        .headers = {{"metadata-flavor", "Google"}},
                        .bypasses_proxy = true};
  return bearer_token_in(ask_for_credentials(client, source, request), source);
}

std::string find_endpoint() {
  const std::string emulator = environment("STORAGE_EMULATOR_HOST");
  return emulator.empty() ? "https://storage.googleapis.com" : endpoint_url(emulator, "http://");
}

class Gcs final : public Cloud {
 public:
  Gcs(HttpClient& client, bool instance_metadata)
      : credentials_([&client, instance_metadata] { return find_credentials(client, instance_metadata); }) {}

  Request request_for(const Call& call) override {
    Request request{call.method(), endpoint_, call.headers, call.body};
    const std::string objects = fmt::format("/storage/v1/b/{}/o", percent_encoded(call.bucket));
    if (call.kind == Call::Kind::kRead) {
      request.url += fmt::format("/{}/{}", percent_encoded(call.bucket), percent_encoded(call.key, "/"));
      // Else an object that is stored gzipped is unpacked on the way, and served whole.
      request.headers["accept-encoding"] = "gzip";
    } else if (call.kind == Call::Kind::kPut) {
      request.method = "POST";
      request.url += fmt::format("/upload{}?{}", objects, query_text({{"uploadType", "media"}, {"name", call.key}}));
    } else if (call.kind == Call::Kind::kRemove) {
      request.url += objects + "/" + percent_encoded(call.key);
    } else {
      Query query{{"prefix", call.key}, {"fields", "kind,nextPageToken,prefixes,items(name,size,generation)"}};
      if (call.by_folders) query["delimiter"] = "/";
      if (!call.page.empty()) query["pageToken"] = call.page;
      request.url += objects + "?" + query_text(query);
    }
    if (const std::string token = credentials_.get().token; !token.empty()) {
      request.headers["authorization"] = "Bearer " + token;
    }
    return request;
  }

  bool learns_from(const Call& /*call*/, const Response& refusal) override {
    return refusal.status == 401 && credentials_.discard();
  }

  [[nodiscard]] Page page_in(const std::string& body) const override {
    Page page;
    try {
      const Json json = Json::parse(body);
      for (const Json& prefix : json.value("prefixes", Json::array())) {
        page.entries.emplace_back(prefix.get<std::string>(), ObjectStatus{FileStatus::Kind::kFolder});
      }
      for (const Json& item : json.value("items", Json::array())) {
        Query object = members_of(item.dump());
        const int64_t size = std::strtoll(object["size"].c_str(), nullptr, 10);
        page.entries.emplace_back(object["name"], ObjectStatus{FileStatus::Kind::kFile, size, object["generation"]});
      }
      page.next = json.value("nextPageToken", "");
      page.is_valid = true;
    } catch (const Json::exception&) {
      page.is_valid = false;
    }
    return page;
  }

  std::string location() override { return redacted(endpoint_); }

  std::string access_remedy() override {
    const std::string source = credentials_.get().source;
    if (!source.empty()) return fmt::format("check that the credentials from {} are valid and allow it", source);
    return fmt::format(
        "no credentials were used: set GOOGLE_APPLICATION_CREDENTIALS, or run gcloud auth "
        "application-default login, {}",
        kInstanceHint);
  }

 private:
  const std::string endpoint_ = find_endpoint();
  RenewedCredentials credentials_;
};

}  // namespace

std::unique_ptr<Cloud> make_gcs(HttpClient& client, bool instance_metadata) {
  return std::make_unique<Gcs>(client, instance_metadata);
}

}  // namespace patchfeed::remote
