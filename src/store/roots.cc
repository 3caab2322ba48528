#include "store/roots.h"

#include <algorithm>
#include <cctype>
#include <deque>
#include <filesystem>

#include "base/error.h"
#include "base/function_ref.h"
#include "base/url.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

// Unlike weakly_canonical, this follows dangling links and does not fail on folders that cannot be searched.
// Empty if the links form a loop.
fs::path follow_links(const fs::path& path, FunctionRef<bool(const fs::path&)> may_follow) {
  constexpr int kMaxLinks = 40;
  std::deque<fs::path> rest(path.begin(), path.end());
  fs::path resolved;
  for (int links = 0; !rest.empty();) {
    const fs::path part = std::move(rest.front());
    rest.pop_front();
    if (part.empty() || part == ".") continue;
    if (part == "..") {
      resolved = resolved.parent_path();
      continue;
    }
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(resolved / part, not_a_link);
    if (not_a_link || !may_follow(resolved / part)) {
      resolved /= part;
    } else if (++links > kMaxLinks) {
      return {};
    } else {
      rest.insert(rest.begin(), target.begin(), target.end());
    }
  }
  return resolved;
}

// Ends in '/'. A name for its secrets, the case of its host and a default port make no other place.
std::string as_prefix(const std::string& normal) {
  const Url url(normal);
  std::string host(url.host);
  if (!is_bucket_url(normal)) {
    std::ranges::transform(host, host.begin(), [](unsigned char letter) { return std::tolower(letter); });
    if (host.ends_with(url.scheme == "http://" ? ":80" : ":443")) host.resize(host.rfind(':'));
  }
  return fmt::format("{}{}/{}{}", url.scheme, host, url.key, url.key.empty() ? "" : "/");
}

// Some servers decode a path, or take a backslash or a semicolon for a separator, before they resolve "..".
bool may_lead_up(const Url& url) {
  std::string key = fmt::format("/{}/", url.scheme.starts_with("http") ? percent_decoded(url.key) : url.key);
  std::ranges::replace_if(
      key, [](char letter) { return letter == '\\' || letter == ';'; }, '/');
  return key.find("/../") != std::string::npos;
}

}  // namespace

std::vector<std::string> Roots::everything() {
  std::vector<std::string> entries{"/"};
  entries.insert(entries.end(), kUrlSchemes.begin(), kUrlSchemes.end());
  return entries;
}

Roots::Roots(const std::vector<std::string>& entries) {
  for (const std::string& entry : entries) {
    const size_t equals = entry.find('=');
    const bool named = equals != std::string::npos && entry.find('/') > equals;
    const std::string folder = named ? entry.substr(equals + 1) : entry;
    std::string root = folder;
    if (std::ranges::count(kUrlSchemes, folder) > 0) {
      prefixes_.push_back(folder);
    } else if (is_url(folder)) {
      prefixes_.push_back(as_prefix(normal_path(folder)));
      root = normal_path(folder) + "/";
    } else if (std::error_code error; fs::is_directory(folder, error)) {
      root = folders_.emplace_back(fs::canonical(folder) / "");
    } else {
      fail(ErrorCode::kUsage, "--root {}: not a folder; give the folder that holds the data", redacted(folder));
    }
    if (named && !named_.emplace(entry.substr(0, equals), root).second) {
      fail(ErrorCode::kUsage, "--root {}: the name is given twice; choose another", redacted(entry));
    }
  }
}

std::string Roots::expand(const std::string& path) const {
  constexpr std::string_view kScheme = "root://";
  if (!path.starts_with(kScheme)) return without_secrets(path);
  const size_t slash = std::min(path.find('/', kScheme.size()), path.size());
  const std::string name = path.substr(kScheme.size(), slash - kScheme.size());
  const auto root = named_.find(name);
  if (root == named_.end()) {
    fail(ErrorCode::kAccess, "{}: the daemon has no root named '{}'; start it with --root {}=DIR", path, name, name);
  }
  return root->second + path.substr(std::min(slash + 1, path.size()));
}

std::string Roots::resolve_url(const std::string& path) const {
  std::string normal = normal_path(path);
  const Url url(normal);
  constexpr std::string_view kInHosts = ":[]";
  if (url.host.find_first_not_of('.') == std::string_view::npos || percent_encoded(url.host, kInHosts) != url.host) {
    fail(ErrorCode::kSpec, "{}: names no valid host or bucket; correct the URL", normal);
  }
  const std::string prefix = as_prefix(normal);
  const auto holds = [&](const std::string& root) {
    return prefix.starts_with(root) && (root == url.scheme || !may_lead_up(url));
  };
  if (std::ranges::any_of(prefixes_, holds)) return normal;
  const size_t slash = prefix.rfind('/', prefix.size() - (url.key.empty() || path.ends_with('/') ? 1 : 2));
  fail(ErrorCode::kAccess, "{}: outside the daemon's roots; start it with --root {}", normal, prefix.substr(0, slash));
}

std::string Roots::resolve(const std::string& path) const {
  if (path.empty() || path.find('\0') != std::string::npos) {
    fail(ErrorCode::kSpec, "'{}' is not a path; name a file", path);
  }
  if (is_url(path)) return resolve_url(path);
  const auto is_inside = [&](const fs::path& place) {
    const std::string as_folder = (place / "").string();
    return std::ranges::any_of(folders_, [&](const std::string& folder) { return as_folder.starts_with(folder); });
  };
  const fs::path real = follow_links(fs::absolute(path), [](const fs::path&) { return true; });
  if (!real.empty() && is_inside(real)) return real.string();
  // Where a link outside the roots leads is not the client's to learn.
  const fs::path shown = follow_links(fs::absolute(path), is_inside);
  if (shown.empty()) fail(ErrorCode::kData, "{}: its symbolic links form a loop; fix the link", path);
  fail(ErrorCode::kAccess, "{}: outside the daemon's roots; start it with --root {}", path,
       (path.ends_with('/') ? shown : shown.parent_path()).string());
}

}  // namespace patchfeed
