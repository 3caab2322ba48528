#include "wire/secrets.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/system.h"
#include "base/unicode.h"

namespace patchfeed {
namespace {

constexpr size_t kMaxFileBytes = size_t{4} << 20;
constexpr size_t kMinTokenBytes = 16;
constexpr size_t kMaxTokenBytes = 4096;

std::string read_file(const std::string& path, std::string_view option) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> piece{};
  for (ssize_t length = 1; length != 0 && text.size() < kMaxFileBytes; text.append(piece.data(), length)) {
    length = file ? TEMP_FAILURE_RETRY(read(file.get(), piece.data(), piece.size())) : -1;
    if (length < 0) {
      fail(ErrorCode::kUsage, "{} {}: cannot read it: {}; check the path and its permissions", option, path,
           errno_text());
    }
  }
  return decode_text(text, path);
}

}  // namespace

std::string read_pem(const std::string& path, std::string_view option) {
  if (path.empty()) return "";
  std::string text = read_file(path, option);
  if (text.find("-----BEGIN ") == std::string::npos) {
    fail(ErrorCode::kUsage, "{} {}: not PEM; give a file with a -----BEGIN line", option, path);
  }
  return text;
}

std::string read_token(const std::string& path, std::string_view option) {
  if (path.empty()) return "";
  std::string token = read_file(path, option);
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  token.erase(0, token.find_first_not_of(" \t\r\n"));
  if (token.size() < kMinTokenBytes || token.size() > kMaxTokenBytes ||
      !std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    fail(ErrorCode::kUsage,
         "{} {}: a token is one word of {} to {} ASCII characters; make one with openssl rand -hex 32", option, path,
         kMinTokenBytes, kMaxTokenBytes);
  }
  return token;
}

}  // namespace patchfeed
