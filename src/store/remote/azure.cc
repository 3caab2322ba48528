#include <sstream>

#include "base/error.h"
#include "base/system.h"
#include "base/url.h"
#include "store/remote/cloud.h"
#include "store/remote/credentials.h"
#include "store/remote/signing.h"
#include "store/remote/xml.h"

namespace patchfeed::remote {
namespace {

struct Account {
  std::string name;
  std::string endpoint;
  std::string key;  // decoded
  std::string sas;
};

Account find_account() {
  Query given;
  std::istringstream parts(environment("AZURE_STORAGE_CONNECTION_STRING"));
  for (std::string part; std::getline(parts, part, ';');) {
    const size_t equals = part.find('=');
    if (equals != std::string::npos) given[trimmed(part.substr(0, equals))] = trimmed(part.substr(equals + 1));
  }
  const auto setting = [&](const char* name, const std::string& otherwise) {
    return given[name].empty() ? otherwise : given[name];
  };
  Account account;
  account.name = setting("AccountName", first_variable({"AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"}));
  account.endpoint = setting("BlobEndpoint", first_variable({"AZURE_STORAGE_SERVICE_ENDPOINT"}));
  if (account.endpoint.empty() && account.name.empty()) {
    fail(ErrorCode::kAccess,
         "no storage account is named; set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING");
  }
  if (account.endpoint.empty()) {
    account.endpoint = fmt::format("{}://{}.blob.{}", setting("DefaultEndpointsProtocol", "https"), account.name,
                                   setting("EndpointSuffix", "core.windows.net"));
  }
  account.endpoint = endpoint_url(account.endpoint);
  account.sas = setting("SharedAccessSignature", first_variable({"AZURE_STORAGE_SAS_TOKEN"}));
  if (account.sas.starts_with('?')) account.sas.erase(0, 1);
  const std::string key = setting("AccountKey", first_variable({"AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"}));
  account.key = from_base64(key).value_or("");
  if (!key.empty() && account.key.empty()) fail(ErrorCode::kAccess, "Azure's account key is not Base64; copy it again");
  return account;
}

Credentials from_instance(HttpClient& client) {
  const std::string source = "the instance's metadata";
  const std::string host = environment("AZURE_POD_IDENTITY_AUTHORITY_HOST");
  Query query{{"api-version", "2018-02-01"}, {"resource", "https://storage.azure.com/"}};
  if (const std::string id = environment("AZURE_CLIENT_ID"); !id.empty()) query["client_id"] = id;
  const Request request{.url = endpoint_url(host.empty() ? "169.254.169.254" : host, "http://") +
                               "/metadata/identity/oauth2/token?" + query_text(query),
                        .headers = {{"metadata", "true"}},
                        .bypasses_proxy = true};
  return bearer_token_in(ask_for_credentials(client, source, request), source);
}

class Azure final : public Cloud {
 public:
  Azure(HttpClient& client, bool instance_metadata)
      : identity_([&client, instance_metadata] { return instance_metadata ? from_instance(client) : Credentials(); }) {}

  Request request_for(const Call& call) override {
    Request request{call.method(), account_.endpoint + "/" + percent_encoded(call.bucket), call.headers, call.body};
    request.headers["x-ms-version"] = "2021-08-06";
    if (call.kind == Call::Kind::kPut) request.headers["x-ms-blob-type"] = "BlockBlob";
    Query query;
    if (call.kind == Call::Kind::kList) {
      query = {{"restype", "container"}, {"comp", "list"}, {"maxresults", "1000"}};
      if (!call.key.empty()) query["prefix"] = call.key;
      if (call.by_folders) query["delimiter"] = "/";
      if (!call.page.empty()) query["marker"] = call.page;
      request.url += "?" + query_text(query);
    } else {
      request.url += "/" + percent_encoded(call.key, "/");
    }
    if (const std::string& sas = call.query.empty() ? account_.sas : call.query; !sas.empty()) {
      request.url += (query.empty() ? "?" : "&") + sas;
    } else if (!account_.key.empty()) {
      // Azure's libraries and its documents disagree on how Range is signed, and agree on this.
      if (auto range = request.headers.extract("range")) request.headers["x-ms-range"] = range.mapped();
      sign_for_azure(request, query, account_.name, account_.key, std::time(nullptr));
    } else if (const std::string token = identity_.get().token; !token.empty()) {
      request.headers["authorization"] = "Bearer " + token;
    }
    return request;
  }

  bool learns_from(const Call& /*call*/, const Response& refusal) override {
    return refusal.status == 401 && identity_.discard();
  }

  [[nodiscard]] Page page_in(const std::string& body) const override {
    Page page;
    ObjectStatus status{FileStatus::Kind::kFile};
    std::string name;
    (void)read_xml(body, [&](std::string_view path, const std::string& text) {
      if (path.ends_with("/Name")) name = text;
      if (path.ends_with("/Properties/Etag")) status.etag = text;
      if (path.ends_with("/Properties/Content-Length")) status.size = std::strtoll(text.c_str(), nullptr, 10);
      if (path.ends_with("/Blobs/Blob")) page.entries.emplace_back(name, status);
      if (path.ends_with("/Blobs/BlobPrefix")) page.entries.emplace_back(name, ObjectStatus{FileStatus::Kind::kFolder});
      if (path.ends_with("/NextMarker")) page.next = text;
      page.is_valid = path == "/EnumerationResults";
    });
    return page;
  }

  std::string location() override { return redacted(account_.endpoint); }

  std::string access_remedy() override {
    if (!account_.sas.empty()) return "check that the SAS is valid and allows it";
    if (!account_.key.empty()) return "check the account's name and key";
    return fmt::format("give a SAS that allows it in AZURE_STORAGE_SAS_TOKEN, or a key in AZURE_STORAGE_KEY, {}",
                       kInstanceHint);
  }

 private:
  const Account account_ = find_account();
  RenewedCredentials identity_;
};

}  // namespace

std::unique_ptr<Cloud> make_azure(HttpClient& client, bool instance_metadata) {
  return std::make_unique<Azure>(client, instance_metadata);
}

}  // namespace patchfeed::remote
