#include "store/remote/signing.h"

#include <fmt/chrono.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/pem.h>

#include <memory>

#include "base/error.h"
#include "base/url.h"

namespace patchfeed::remote {
namespace {

constexpr size_t kSha256Bytes = 32;

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }
unsigned char* room_in(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

std::string hex(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

std::string path_of(const Url& url) { return fmt::format("/{}", url.key.substr(0, url.key.find('?'))); }

}  // namespace

std::string sha256_hex(std::string_view bytes) {
  std::string digest(kSha256Bytes, '\0');
  EVP_Digest(bytes.data(), bytes.size(), room_in(digest), nullptr, EVP_sha256(), nullptr);
  return hex(digest);
}

std::string hmac_sha256(std::string_view key, std::string_view bytes) {
  std::string digest(kSha256Bytes, '\0');
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(bytes), bytes.size(), room_in(digest), nullptr);
  return digest;
}

std::optional<std::string> rsa_sha256(std::string_view pem, std::string_view bytes) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())),
                                                        BIO_free);
  const auto no_password = [](char*, int, int, void*) { return -1; };
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(input.get(), nullptr, no_password, nullptr), EVP_PKEY_free);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!key || EVP_DigestSignInit(context.get(), nullptr, EVP_sha256(), nullptr, key.get()) != 1) return std::nullopt;
  std::string signature(EVP_PKEY_size(key.get()), '\0');
  size_t size = signature.size();
  if (EVP_DigestSign(context.get(), room_in(signature), &size, bytes_of(bytes), bytes.size()) != 1) return std::nullopt;
  return signature.substr(0, size);
}

std::string base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(room_in(text), bytes_of(bytes), static_cast<int>(bytes.size())));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(room_in(bytes), bytes_of(text), static_cast<int>(text.size()));
  const auto padding = static_cast<int>(text.size() - (text.find_last_not_of('=') + 1));
  if (size <= padding) return std::nullopt;
  return bytes.substr(0, size - padding);
}

void sign_for_aws(Request& request, const Credentials& credentials, const std::string& region,
                  const std::string& service, std::time_t now) {
  const Url url(request.url);
  const std::string time = fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(now));
  const std::string payload = sha256_hex({reinterpret_cast<const char*>(request.body.data()), request.body.size()});
  Headers& headers = request.headers;
  headers["host"] = url.host;
  headers["x-amz-date"] = time;
  if (service == "s3") headers["x-amz-content-sha256"] = payload;
  if (!credentials.token.empty()) headers["x-amz-security-token"] = credentials.token;

  std::string lines;
  std::string names;
  for (const auto& [name, value] : headers) {
    lines += fmt::format("{}:{}\n", name, value);
    names += (names.empty() ? "" : ";") + name;
  }
  const size_t mark = url.key.find('?');
  const std::string_view query = mark == std::string_view::npos ? "" : url.key.substr(mark + 1);
  const std::string canonical =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, path_of(url), query, lines, names, payload);

  const std::string day = time.substr(0, time.find('T'));
  std::string key = "AWS4" + credentials.secret;
  for (const std::string& part : {day, region, service, std::string("aws4_request")}) key = hmac_sha256(key, part);
  const std::string scope = fmt::format("{}/{}/{}/aws4_request", day, region, service);
  const std::string to_sign = fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, sha256_hex(canonical));
  headers["authorization"] = fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                                         credentials.id, scope, names, hex(hmac_sha256(key, to_sign)));
}

void sign_for_azure(Request& request, const Query& query, const std::string& account, const std::string& key,
                    std::time_t now) {
  Headers& headers = request.headers;
  headers["x-ms-date"] = fmt::format("{:%a, %d %b %Y %H:%M:%S} GMT", fmt::gmtime(now));
  Headers known = headers;
  if (!request.body.empty()) known["content-length"] = std::to_string(request.body.size());
  std::string text = request.method + "\n";
  for (const char* name : {"content-encoding", "content-language", "content-length", "content-md5", "content-type",
                           "date", "if-modified-since", "if-match", "if-none-match", "if-unmodified-since", "range"}) {
    text += known[name] + "\n";
  }
  for (const auto& [name, value] : headers) {
    if (name.starts_with("x-ms-")) text += fmt::format("{}:{}\n", name, value);
  }
  text += fmt::format("/{}{}", account, path_of(Url(request.url)));
  for (const auto& [name, value] : query) text += fmt::format("\n{}:{}", name, value);
  headers["authorization"] = fmt::format("SharedKey {}:{}", account, base64(hmac_sha256(key, text)));
}

}  // namespace patchfeed::remote
