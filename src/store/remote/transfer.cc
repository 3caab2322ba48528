#include "store/remote/transfer.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "base/tally.h"
#include "store/remote/credentials.h"

namespace patchfeed::remote {

Transfer::Transfer(Connection& connection, size_t number, const Request& request, Receiver receiver)
    : multi_(connection.multi()),
      handle_(connection.fresh_handle(number)),
      receiver_(receiver),
      began_(steady_seconds()) {
  const auto add_header = [&](const std::string& line) {
    headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
  };
  for (const auto& [name, value] : request.headers) add_header(fmt::format("{}: {}", name, value));
  if (request.method != "GET") curl_easy_setopt(handle_, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  if (request.method == "PUT" || request.method == "POST") {
    add_header("Expect:");  // which would cost a round trip
    curl_easy_setopt(handle_, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    curl_easy_setopt(handle_, CURLOPT_POSTFIELDS,
                     request.body.empty() ? "" : reinterpret_cast<const char*>(request.body.data()));
  }
  if (!request.user_and_password.empty()) curl_easy_setopt(handle_, CURLOPT_USERPWD, request.user_and_password.c_str());
  if (request.bypasses_proxy) curl_easy_setopt(handle_, CURLOPT_NOPROXY, "*");
  curl_easy_setopt(handle_, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(handle_, CURLOPT_HTTPHEADER, headers_.get());
  curl_easy_setopt(handle_, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(handle_, CURLOPT_HEADERDATA, this);
  curl_easy_setopt(handle_, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(handle_, CURLOPT_WRITEDATA, this);
  curl_multi_add_handle(multi_, handle_);
}

Transfer::~Transfer() { curl_multi_remove_handle(multi_, handle_); }

int64_t Transfer::progress() const {
  curl_off_t sent = 0;
  curl_easy_getinfo(handle_, CURLINFO_SIZE_UPLOAD_T, &sent);
  return sent + received_;
}

Response& Transfer::response() {
  if (failure_) std::rethrow_exception(failure_);
  return response_;
}

size_t Transfer::on_header(char* data, size_t size, size_t count, void* self) {
  constexpr size_t kMostHeaders = 256;
  Transfer& transfer = *static_cast<Transfer*>(self);
  Response& response = transfer.response_;
  const std::string_view line(data, size * count);
  if (const size_t space = line.find(' '); line.starts_with("HTTP/") && space != std::string_view::npos) {
    response = {};
    std::from_chars(line.data() + space + 1, line.data() + line.size(), response.status);
    transfer.latency_ = steady_seconds() - transfer.began_;
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    std::string name(line.substr(0, colon));
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    response.headers[name] = trimmed(line.substr(colon + 1));
  }
  return response.headers.size() <= kMostHeaders ? line.size() : 0;
}

size_t Transfer::on_body(char* data, size_t size, size_t count, void* self) {
  constexpr size_t kLongestFault = 8192;
  Transfer& transfer = *static_cast<Transfer*>(self);
  const std::span bytes(data, size * count);
  if (!transfer.response_.ok()) {
    std::string& body = transfer.response_.body;
    body.append(data, std::min(bytes.size(), kLongestFault - body.size()));
    return bytes.size();
  }
  try {
    transfer.receiver_(transfer.response_, transfer.received_, std::as_bytes(bytes));
  } catch (...) {
    transfer.failure_ = std::current_exception();
    return 0;
  }
  transfer.received_ += std::ssize(bytes);
  return bytes.size();
}

}  // namespace patchfeed::remote
