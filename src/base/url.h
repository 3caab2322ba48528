#pragma once

#include <array>
#include <string>
#include <string_view>

// A path may be a URL. std::filesystem's `/`, parent_path(), filename() and extension() leave one whole, but
// absolute(), canonical() and lexically_normal() mangle it: use the functions here in their place.
namespace patchfeed {

inline constexpr std::array<std::string_view, 5> kUrlSchemes{"s3://", "gs://", "az://", "https://", "http://"};

bool is_url(std::string_view path);
// Whether it is in a bucket, which unlike a web server can be listed by prefix and written to.
bool is_bucket_url(std::string_view path);

// Where the ":/" of FILE:/inner is, or npos.
size_t find_inner(std::string_view name);

// std::filesystem::absolute() for a file's path, and without_secrets() for a URL.
std::string absolute_path(const std::string& path);
// Absolute, with no ".", ".." or doubled slash, and none at the end. Links are not followed. Nothing lies above a
// URL's host or bucket.
std::string normal_path(const std::string& path);

// The parts of a URL. They refer to its text.
struct Url {
  explicit Url(std::string_view text);

  std::string_view scheme;  // with "://"
  std::string_view user;    // before '@'
  std::string_view host;    // with its port; or the bucket
  std::string_view key;     // after the first slash, with the query if there is one
};

// A URL's query and password are secrets. This moves them into a table of the process, and returns a URL that is safe
// to show and to store, such as https://signed-1f0c88e2a7b4d903@host/a.zarr. Any path derived from that one is
// requested with them. The name stays the same when a signature is renewed. Other paths come back as they are.
// Thread-safe.
std::string without_secrets(const std::string& path);

struct UrlSecrets {
  std::string user_and_password;
  std::string query;
};
// For a URL that without_secrets() gave. Throws kAccess if another process gave it.
UrlSecrets secrets_of(const Url& url);

// `text` with the query and the password of every URL in it left out.
std::string redacted(std::string_view text);

// Escapes all but letters, digits, "-._~" and those in `kept`.
std::string percent_encoded(std::string_view text, std::string_view kept = "");
std::string percent_decoded(std::string_view text);

}  // namespace patchfeed
