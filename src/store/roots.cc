#include "store/roots.h"

#include <algorithm>
#include <deque>
#include <filesystem>

#include "base/error.h"
#include "base/function_ref.h"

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

}  // namespace

Roots::Roots(const std::vector<std::string>& entries) {
  for (const std::string& entry : entries) {
    const size_t equals = entry.find('=');
    const bool named = equals != std::string::npos && entry.find('/') > equals;
    const std::string folder = named ? entry.substr(equals + 1) : entry;
    std::error_code error;
    if (!fs::is_directory(folder, error)) {
      fail(ErrorCode::kUsage, "--root {}: not a folder; give the folder that holds the data", folder);
    }
    folders_.push_back((fs::canonical(folder) / "").string());
    if (named && !named_.emplace(entry.substr(0, equals), folders_.back()).second) {
      fail(ErrorCode::kUsage, "--root {}: the name is given twice; choose another", entry);
    }
  }
}

std::string Roots::expand(const std::string& path) const {
  constexpr std::string_view kScheme = "root://";
  if (!path.starts_with(kScheme)) return path;
  const size_t slash = std::min(path.find('/', kScheme.size()), path.size());
  const std::string name = path.substr(kScheme.size(), slash - kScheme.size());
  const auto root = named_.find(name);
  if (root == named_.end()) {
    fail(ErrorCode::kAccess, "{}: the daemon has no root named '{}'; start it with --root {}=DIR", path, name, name);
  }
  return root->second + path.substr(std::min(slash + 1, path.size()));
}

std::string Roots::resolve(const std::string& path) const {
  if (path.empty() || path.find('\0') != std::string::npos) {
    fail(ErrorCode::kSpec, "'{}' is not a path; name a file", path);
  }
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
