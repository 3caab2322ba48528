#include "store/remote/web.h"

#include <curl/curl.h>

#include <memory>
#include <set>

#include "base/error.h"
#include "base/url.h"

namespace patchfeed::remote {
namespace {

// The escapes that a URL was typed with stay. What was joined to it, such as an id with a space, needs them still.
std::string escaped(std::string_view text) {
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    const bool is_escape = percent_decoded(text.substr(at, 3)).size() == 1 && at + 2 < text.size();
    result += is_escape ? "%" : percent_encoded(text.substr(at, 1), "/:@!$&'()*+,;=?");
  }
  return result;
}

}  // namespace

Request web_request(const std::string& url, const Headers& headers) {
  const Url parts(url);
  const UrlSecrets secrets = secrets_of(parts);
  Request request{.url = fmt::format("{}{}/{}", parts.scheme, parts.host, escaped(parts.key)),
                  .headers = headers,
                  .user_and_password = percent_decoded(secrets.user_and_password)};
  if (!secrets.query.empty()) request.url += "?" + escaped(secrets.query);
  // Else GCS unpacks an object that is stored gzipped, and serves it whole.
  if (parts.host.ends_with("storage.googleapis.com")) request.headers["accept-encoding"] = "gzip";
  return request;
}

std::string redirect_target(const std::string& from, const std::string& location) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  char* text = nullptr;
  if (location.empty() || curl_url_set(url.get(), CURLUPART_URL, from.c_str(), 0) != CURLUE_OK ||
      curl_url_set(url.get(), CURLUPART_URL, location.c_str(), 0) != CURLUE_OK ||
      curl_url_set(url.get(), CURLUPART_FRAGMENT, nullptr, 0) != CURLUE_OK ||
      curl_url_get(url.get(), CURLUPART_URL, &text, 0) != CURLUE_OK) {
    return "";
  }
  std::string target = text;
  curl_free(text);
  return is_url(target) && !is_bucket_url(target) ? target : "";
}

Page index_in(const std::string& html, const std::string& folder) {
  constexpr std::string_view kLink = "<a href=\"";
  const std::string own_path = percent_decoded(Url(folder).key);
  Page page{.is_valid = true};
  std::set<std::string> names;
  for (size_t at = html.find(kLink); at != std::string::npos; at = html.find(kLink, at)) {
    at += kLink.size();
    std::string link = html.substr(at, html.find('"', at) - at);
    for (size_t place = 0; (place = link.find("&amp;", place)) != std::string::npos;) link.erase(++place, 4);
    const std::string target = redirect_target(escaped(folder), link);
    if (target.empty() || Url(target).host != Url(folder).host || link.find_first_of("?#") != std::string::npos)
      continue;
    std::string name = percent_decoded(Url(target).key);
    if (!name.starts_with(own_path)) continue;
    name.erase(0, own_path.size());
    const bool is_folder = name.ends_with('/');
    if (is_folder) name.pop_back();
    if (name.empty() || name.find('/') != std::string::npos || !names.insert(name).second) continue;
    // A name will be joined to the folder's URL, where these two would mean something else.
    if (name.find_first_of("%?") != std::string::npos) name = percent_encoded(name);
    page.entries.emplace_back(name, ObjectStatus{is_folder ? FileStatus::Kind::kFolder : FileStatus::Kind::kFile});
  }
  return page;
}

}  // namespace patchfeed::remote
