#include "store/object_store.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "base/url.h"
#include "store/remote/cloud.h"
#include "store/remote/credentials.h"
#include "store/remote/http_client.h"
#include "store/remote/range_reader.h"
#include "store/remote/web.h"

namespace patchfeed {

using remote::Call;
using remote::Request;
using remote::Response;

namespace {

constexpr int64_t kLongestListing = 8 * kMiB;
constexpr int64_t kLongestReceipt = kMiB;

const Roots& all_roots() {
  static const Roots roots(Roots::everything());
  return roots;
}

bool is_redirect(const Response& response) {
  return response.status > 300 && response.status <= 308 && response.status != 304;
}

std::string without_query(const std::string& url) { return url.substr(0, url.find('?')); }

Call call_for(Call::Kind kind, const std::string& url) {
  const Url parts(url);
  return {kind, std::string(parts.host), std::string(parts.key), secrets_of(parts).query};
}

}  // namespace

RemoteOptions RemoteOptions::from_environment() {
  RemoteOptions options{.instance_metadata = remote::is_switched_on("PATCHFEED_INSTANCE_METADATA")};
  if (const std::string text = environment("PATCHFEED_REMOTE_TIMEOUT"); !text.empty()) {
    char* end = nullptr;
    options.timeout = std::strtod(text.c_str(), &end);
    if (*end != '\0' || !(options.timeout > 0)) {
      fail(ErrorCode::kUsage, "PATCHFEED_REMOTE_TIMEOUT={}: not a number of seconds; correct or unset it", text);
    }
  }
  std::istringstream prefixes(environment("PATCHFEED_FORBIDDEN_IS_ABSENT"));
  for (std::string prefix; std::getline(prefixes, prefix, ',');) options.forbidden_is_absent.push_back(prefix);
  return options;
}

class ObjectStore::Impl {
 public:
  Budget own_budget{kGiB};  // for a store that is given none
  const RemoteOptions options;
  remote::HttpClient client;

  Impl(const Roots& roots, Budget* budget, RemoteOptions given)
      : options(std::move(given)), client(budget != nullptr ? *budget : own_budget, options.timeout), roots_(roots) {
    for (const std::string& prefix : options.forbidden_is_absent) {
      if (is_url(prefix)) continue;
      fail(ErrorCode::kUsage, "PATCHFEED_FORBIDDEN_IS_ABSENT: '{}' is no URL; give one such as s3://bucket/prefix",
           prefix);
    }
  }

  // Null for a web server.
  remote::Cloud* cloud_of(const std::string& url) {
    if (!is_bucket_url(url)) return nullptr;
    const std::lock_guard lock(mutex_);
    std::unique_ptr<remote::Cloud>& cloud = clouds_[url.front()];
    const auto make = url.starts_with("s3")   ? remote::make_s3
                      : url.starts_with("gs") ? remote::make_gcs
                                              : remote::make_azure;
    if (!cloud) naming(url, [&] { cloud = make(client, options.instance_metadata); });
    return cloud.get();
  }

  // Sends the call with `send`, and again where a refusal or a redirect shows the way. The only redirect that it
  // returns is that of a web server from a folder's name to its index.
  Response exchange(const std::string& url, const Call& call, FunctionRef<Response(FunctionRef<Request()>)> send) {
    constexpr int kMostLessons = 2;
    constexpr int kMostRedirects = 8;
    remote::Cloud* cloud = cloud_of(url);
    std::string requested;
    const auto make = [&] {
      Request request;
      naming(url,
             [&] { request = cloud != nullptr ? cloud->request_for(call) : remote::web_request(url, call.headers); });
      requested = request.url;
      return request;
    };
    Response response = send(make);
    for (int lesson = 0; lesson < kMostLessons && cloud != nullptr; ++lesson) {
      if (response.ok() || response.status == 404 || !cloud->learns_from(call, response)) break;
      response = send(make);
    }
    const bool may_follow = call.kind == Call::Kind::kRead;
    for (int hop = 0; may_follow && is_redirect(response); ++hop) {
      const std::string target = remote::redirect_target(requested, response.header("location"));
      if (cloud == nullptr && without_query(target) == without_query(requested) + "/") return response;
      if (target.empty() || hop == kMostRedirects || (requested.starts_with("https") && !target.starts_with("https"))) {
        fail(ErrorCode::kData, "{}: redirects in a loop, to nowhere, or from HTTPS to HTTP; give the URL that it means",
             url);
      }
      naming(
          url + ": redirects to", [&] { (void)roots_.resolve(without_query(redacted(target))); }, " ");
      requested = target;
      // Credentials are for the server that was named.
      Request next{.url = target, .headers = call.headers};
      if (cloud == nullptr && remote::origin_of(target) == remote::origin_of(url)) {
        next.user_and_password = remote::web_request(url, {}).user_and_password;
      }
      response = send([&] { return next; });
    }
    return response;
  }

  Response fetch(const std::string& url, const Call& call, int64_t limit) {
    return exchange(url, call, [&](FunctionRef<Request()> make) { return client.fetch(url, make, limit); });
  }

  [[nodiscard]] bool says_absent(const std::string& url, const Response& response) const {
    if (response.status != 403 && response.status != 404 && response.status != 410) return false;
    const std::string code = response.fault_code();
    if (response.status != 403) return code != "NoSuchBucket" && code != "ContainerNotFound";
    const auto covers = [&](const std::string& prefix) {
      return (place_of(url) + "/").starts_with(place_of(prefix) + "/");
    };
    return may_hide_absence(response) && std::ranges::any_of(options.forbidden_is_absent, covers);
  }

  [[noreturn]] void refuse(const std::string& url, const Call& call, const Response& response) {
    constexpr std::array kVerbs{"read", "write", "remove", "list"};
    const std::string fault = fmt::format("{}: cannot {} it: the server answered {}", url,
                                          kVerbs.at(static_cast<size_t>(call.kind)), response.status_text());
    const std::string code = response.fault_code();
    if (response.status != 401 && response.status != 403 && code != "ExpiredToken" && code != "InvalidToken") {
      fail(ErrorCode::kData, "{}; check the URL, the endpoint and the region", fault);
    }
    remote::Cloud* cloud = cloud_of(url);
    std::string remedy = cloud != nullptr ? cloud->access_remedy() : "check the URL, and that its signature is valid";
    if (call.kind == Call::Kind::kRead && may_hide_absence(response)) {
      remedy += fmt::format(
          ". A bucket that may not be listed answers 403 for absent objects too, such as empty chunks: grant "
          "s3:ListBucket, or take 403 for absence with PATCHFEED_FORBIDDEN_IS_ABSENT={} (patchfeedd "
          "--forbidden-is-absent)",
          remote::origin_of(url));
    }
    fail(ErrorCode::kAccess, "{}; {}", fault, remedy);
  }

  void change(Call::Kind kind, const std::string& given, std::span<const std::byte> body) {
    const std::string url = normal_path(given);
    if (!is_bucket_url(url) || Url(url).key.empty()) {
      fail(ErrorCode::kUsage, "{}: cannot be written; name an object under s3://, gs:// or az://", url);
    }
    Call call = call_for(kind, url);
    call.body = body;
    if (kind == Call::Kind::kPut) call.headers["content-type"] = "application/octet-stream";
    const Response response = fetch(url, call, kLongestReceipt);
    if (!response.ok() && (kind == Call::Kind::kPut || response.status != 404)) refuse(url, call, response);
  }

  void list_index(const std::string& folder, FunctionRef<bool(const Listed&)> visit) {
    const Response response = fetch(folder + "/", {}, kLongestListing);
    if (!response.ok() || !response.header("content-type").starts_with("text/html")) {
      fail(ErrorCode::kData,
           "{}: the server has no index of this folder (it answered {}); list the subjects in subjects.manifest, or "
           "name the array itself",
           folder, response.status_text());
    }
    for (const auto& [name, status] : remote::index_in(response.body, place_of(folder) + "/").entries) {
      if (!visit({name, status})) return;
    }
  }

 private:
  // Faults of the credentials have codes of their own, and never pass for absence.
  static bool may_hide_absence(const Response& response) {
    return response.status == 403 && (response.fault_code().empty() || response.fault_code() == "AccessDenied") &&
           response.body.find("expired") == std::string::npos;
  }

  static std::string place_of(const std::string& url) {
    const std::string normal = normal_path(url);
    const Url parts(normal);
    return fmt::format("{}{}{}{}", parts.scheme, parts.host, parts.key.empty() ? "" : "/", parts.key);
  }

  static void naming(const std::string& name, FunctionRef<void()> work, std::string_view separator = ": ") {
    try {
      work();
    } catch (const Error& error) {
      fail(error.code(), "{}{}{}", name, separator, error.what());
    }
  }

  const Roots& roots_;
  std::mutex mutex_;
  std::map<char, std::unique_ptr<remote::Cloud>> clouds_;  // by the scheme's first letter
};

ObjectStore::ObjectStore() : impl_(std::make_unique<Impl>(all_roots(), nullptr, RemoteOptions::from_environment())) {}

ObjectStore::ObjectStore(const Roots& roots, Budget& budget, RemoteOptions options)
    : impl_(std::make_unique<Impl>(roots, &budget, std::move(options))) {}

ObjectStore::~ObjectStore() = default;

std::optional<std::string> ObjectStore::get(const std::string& url, int64_t limit) const {
  const std::string normal = normal_path(url);
  const Call call = call_for(Call::Kind::kRead, normal);
  Response response = impl_->fetch(normal, call, limit);
  if (response.ok()) return std::move(response.body);
  if (!impl_->says_absent(normal, response)) impl_->refuse(normal, call, response);
  return std::nullopt;
}

void ObjectStore::put(const std::string& url, std::span<const std::byte> bytes) const {
  impl_->change(Call::Kind::kPut, url, bytes);
}

void ObjectStore::remove(const std::string& url) const { impl_->change(Call::Kind::kRemove, url, {}); }

void ObjectStore::list(const std::string& folder, Depth depth, FunctionRef<bool(const Listed&)> visit) const {
  const std::string url = normal_path(folder);
  const remote::Cloud* cloud = impl_->cloud_of(url);
  if (cloud == nullptr) return impl_->list_index(url, visit);
  Call call = call_for(Call::Kind::kList, url);
  if (!call.key.empty()) call.key += '/';
  call.by_folders = depth == Depth::kChildren;
  do {
    const Response response = impl_->fetch(url, call, kLongestListing);
    if (!response.ok()) impl_->refuse(url, call, response);
    const remote::Page page = cloud->page_in(response.body);
    if (!page.is_valid || (!page.next.empty() && page.next == call.page)) {
      fail(ErrorCode::kData, "{}: the server's answer is no listing; check the endpoint", url);
    }
    for (const auto& [key, status] : page.entries) {
      if (!key.starts_with(call.key)) continue;
      std::string_view name = std::string_view(key).substr(call.key.size());
      if (status.kind == FileStatus::Kind::kFolder && name.ends_with('/')) name.remove_suffix(1);
      // Consoles make an empty object to stand for a folder.
      if (!name.empty() && !name.ends_with('/') && !visit({name, status})) return;
    }
    call.page = page.next;
  } while (!call.page.empty());
}

ObjectStatus ObjectStore::read(const std::string& url, int64_t offset, int64_t size, Sink sink,
                               const ObjectStatus* known) const {
  Call call = call_for(Call::Kind::kRead, url);
  // Not If-Modified-Since, which would pass over a file that was replaced by an older one.
  if (known != nullptr && !known->etag.empty() && !known->etag.ends_with(" GMT")) {
    call.headers["if-none-match"] = known->etag;
  }
  remote::RangeReader reader(url, offset, size, sink);
  const auto take = [&](Response& response, int64_t at, std::span<const std::byte> bytes) {
    reader.take(response, at, bytes);
  };
  try {
    while (true) {
      call.headers["range"] = reader.range();
      const Response response =
          impl_->exchange(url, call, [&](FunctionRef<Request()> make) { return impl_->client.send(url, make, take); });
      if (response.status == 304 && known != nullptr) return *known;
      // No range of an empty object exists; and of another only if it has shrunk, which the caller then sees.
      if (response.status == 416) return {FileStatus::Kind::kFile, 0, "empty"};
      if (is_redirect(response)) return {FileStatus::Kind::kFolder};
      if (impl_->says_absent(url, response)) return {};
      if (!response.ok()) impl_->refuse(url, call, response);
      if (std::optional<ObjectStatus> status = reader.finish(response)) return std::move(*status);
    }
  } catch (const remote::RangeReader::IsPage&) {
    return {FileStatus::Kind::kFolder};
  }
}

std::string ObjectStore::location_of(const std::string& url) const {
  remote::Cloud* cloud = impl_->cloud_of(url);
  return cloud == nullptr ? "" : cloud->location();
}

const RemoteOptions& ObjectStore::options() const { return impl_->options; }

RemoteCounters ObjectStore::counters() const { return impl_->client.counters(); }

void ObjectStore::cancel() const { impl_->client.cancel(); }

void ObjectStore::close_idle_connections() const { impl_->client.close_idle(); }

}  // namespace patchfeed
