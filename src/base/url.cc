#include "base/url.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <filesystem>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/digest.h"
#include "base/error.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSigned = "signed-";
constexpr size_t kNameDigits = 16;
constexpr size_t npos = std::string_view::npos;

struct SecretTable {
  std::mutex mutex;
  std::unordered_map<std::string, UrlSecrets> by_name;
};

SecretTable& secret_table() {
  static auto* const table = new SecretTable;  // never destroyed, since threads may read during exit
  return *table;
}

// In S3 and GCS a question mark is a letter of the key.
bool may_have_query(std::string_view scheme) { return scheme != "s3://" && scheme != "gs://"; }

// The query's parameters, less those of a signature by S3, GCS, Azure or CloudFront, which say nothing of the content.
std::vector<std::string_view> identifying_parameters(std::string_view query) {
  constexpr std::string_view kSigning =
      " awsaccesskeyid googleaccessid signature expires policy key-pair-id"
      " sig se st sp sv sr ss srt si sip spr sdd skoid sktid skt ske sks skv ";
  std::vector<std::string_view> all;
  std::vector<std::string_view> others;
  bool is_signed = false;
  for (size_t start = 0, end = 0; start < query.size(); start = end + 1) {
    end = std::min(query.find('&', start), query.size());
    const std::string_view parameter = all.emplace_back(query.substr(start, end - start));
    std::string name(parameter.substr(0, parameter.find('=')));
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    is_signed = is_signed || name == "sig" || name.ends_with("signature");
    if (!name.starts_with("x-amz-") && !name.starts_with("x-goog-") && kSigning.find(" " + name + " ") == npos) {
      others.push_back(parameter);
    }
  }
  return is_signed ? others : all;
}

}  // namespace

bool is_url(std::string_view path) {
  return std::ranges::any_of(kUrlSchemes, [&](std::string_view scheme) { return path.starts_with(scheme); });
}

bool is_bucket_url(std::string_view path) { return is_url(path) && !path.starts_with("http"); }

size_t find_inner(std::string_view name) {
  return name.find(":/", is_url(name) || name.starts_with("root://") ? name.find("://") + 3 : 0);
}

Url::Url(std::string_view text) : scheme(text.substr(0, text.find("://") + 3)) {
  text.remove_prefix(scheme.size());
  host = text.substr(0, text.find_first_of("/?"));
  key = text.substr(host.size());
  if (key.starts_with('/')) key.remove_prefix(1);
  if (const size_t at = host.rfind('@'); at != npos) {
    user = host.substr(0, at);
    host.remove_prefix(at + 1);
  }
}

std::string absolute_path(const std::string& path) {
  return is_url(path) ? without_secrets(path) : fs::absolute(path).string();
}

std::string normal_path(const std::string& path) {
  if (!is_url(path)) return (fs::absolute(path) / "").lexically_normal().parent_path();
  const std::string safe = without_secrets(path);
  const Url url(safe);
  const std::string top = safe.substr(0, url.host.data() + url.host.size() - safe.data());
  const std::string key = normal_path(fmt::format("/./{}", url.key));
  return key == "/" ? top : top + key;
}

std::string without_secrets(const std::string& path) {
  if (!is_url(path)) return path;
  const Url url(path);
  const size_t mark = may_have_query(url.scheme) ? url.key.find('?') : npos;
  const bool has_password = !url.user.empty() && !(url.user.starts_with(kSigned) && url.user.find(':') == npos);
  if (mark == npos && !has_password) return path;

  const std::string_view key = url.key.substr(0, mark);
  const std::string_view rest = url.key.substr(key.size());
  const std::string_view inner = rest.substr(std::min(rest.find(":/"), rest.size()));
  const std::string_view query = rest.substr(0, rest.size() - inner.size()).substr(rest.empty() ? 0 : 1);
  if (query.find("{id}") != npos) {
    fail(ErrorCode::kSpec, "{}: has {{id}} in its query; it may stand only in the path", redacted(path));
  }
  Digest digest = Digest().add(url.scheme).add(url.host).add(key).add(url.user.substr(0, url.user.find(':')));
  for (const std::string_view parameter : identifying_parameters(query)) digest.add(parameter);
  const std::string name = std::string(kSigned) + digest.hex().substr(0, kNameDigits);
  SecretTable& table = secret_table();
  const std::lock_guard lock(table.mutex);
  table.by_name[name] = {std::string(has_password ? url.user : ""), std::string(query)};
  return fmt::format("{}{}@{}/{}{}", url.scheme, name, url.host, key, inner);
}

UrlSecrets secrets_of(const Url& url) {
  if (url.user.empty()) return {};
  SecretTable& table = secret_table();
  const std::lock_guard lock(table.mutex);
  const auto found = table.by_name.find(std::string(url.user));
  if (found != table.by_name.end()) return found->second;
  fail(ErrorCode::kAccess, "{}{}/{}: its query or password was left out of this name; give the URL with them",
       url.scheme, url.host, url.key);
}

std::string redacted(std::string_view text) {
  std::string shown;
  for (size_t mark = text.find("://"); mark != npos; mark = text.find("://")) {
    const std::string_view before = text.substr(0, mark);
    const bool has_query = before.ends_with("http") || before.ends_with("https") || before.ends_with("az");
    shown += text.substr(0, mark + 3);
    text.remove_prefix(mark + 3);
    const std::string_view authority = text.substr(0, text.find_first_of("/? \n"));
    if (const size_t at = authority.rfind('@'); at != npos && !authority.starts_with(kSigned)) {
      text.remove_prefix(at + 1);
    }
    std::string_view word = text.substr(0, text.find_first_of(" \n\"'"));
    const size_t query = has_query ? word.find('?') : npos;
    if (query == npos) continue;
    if (word.ends_with(':') || word.ends_with(',') || word.ends_with(';')) word.remove_suffix(1);
    shown += word.substr(0, query);
    text.remove_prefix(word.size());
  }
  return shown += text;
}

std::string percent_encoded(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char letter : text) {
    const bool is_plain = (letter >= '0' && letter <= '9') || (letter >= 'a' && letter <= 'z') ||
                          (letter >= 'A' && letter <= 'Z') || std::string_view("-._~").find(letter) != npos;
    if (is_plain || kept.find(letter) != npos) {
      encoded += letter;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(letter));
    }
  }
  return encoded;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    unsigned char value = 0;
    const char* digits = text.data() + at + 1;
    const bool is_escape =
        text[at] == '%' && at + 2 < text.size() && std::from_chars(digits, digits + 2, value, 16).ptr == digits + 2;
    decoded += is_escape ? static_cast<char>(value) : text[at];
    if (is_escape) at += 2;
  }
  return decoded;
}

}  // namespace patchfeed
