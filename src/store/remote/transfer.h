#pragma once

#include <curl/curl.h>

#include <exception>
#include <memory>

#include "base/function_ref.h"
#include "store/remote/connection_pool.h"
#include "store/remote/http_message.h"

namespace patchfeed::remote {

// Takes the body of a successful response, in pieces, each with its place in the body. It may throw.
using Receiver = FunctionRef<void(Response&, int64_t at, std::span<const std::byte>)>;

// One request on the wire, which is cancelled when this dies. Its arguments must outlive it.
class Transfer {
 public:
  Transfer(Connection& connection, size_t number, const Request& request, Receiver receiver);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  [[nodiscard]] CURL* handle() const { return handle_; }
  // The bytes of the two bodies that have moved.
  [[nodiscard]] int64_t progress() const;
  [[nodiscard]] int64_t received() const { return received_; }
  // Until the response began; 0 if it has not.
  [[nodiscard]] double latency() const { return latency_; }
  // Rethrows what the receiver threw.
  Response& response();

 private:
  static size_t on_header(char* data, size_t size, size_t count, void* self);
  static size_t on_body(char* data, size_t size, size_t count, void* self);

  CURLM* multi_;
  CURL* handle_;
  Receiver receiver_;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl_slist_free_all};
  Response response_;
  std::exception_ptr failure_;
  int64_t received_ = 0;
  double began_;
  double latency_ = 0;
};

}  // namespace patchfeed::remote
