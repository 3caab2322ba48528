#pragma once

#include <exception>
#include <functional>
#include <initializer_list>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "store/remote/http_message.h"

namespace patchfeed::remote {

class HttpClient;

// With no source, access is anonymous.
struct Credentials {
  std::string source;  // where they were found, for messages
  std::string id;
  std::string secret;
  std::string token;
  double expires = 0;  // in seconds since 1970; 0 if they do not say
};

// Finds credentials when they are first needed, and again well before they expire. Thread-safe.
class RenewedCredentials {
 public:
  explicit RenewedCredentials(std::function<Credentials()> find) : find_(std::move(find)) {}

  // Throws what `find` does, unless the last ones are still good.
  Credentials get();
  // For a server's word that they have expired. False if there are none.
  bool discard();

 private:
  const std::function<Credentials()> find_;
  std::mutex finding_;  // taken first
  std::mutex mutex_;
  std::optional<Credentials> current_;
  std::exception_ptr failure_;
  double renew_at_ = 0;
};

// What the clouds' ways of finding credentials share. No error holds a secret.

double unix_seconds();
// Reads ISO 8601. Nothing if it is not that.
std::optional<double> parse_time(const std::string& text);
std::string trimmed(std::string_view text);
// The first of the variables that is set, or empty.
std::string first_variable(std::initializer_list<const char*> names);
// Whether the variable is 1, yes, true or on.
bool is_switched_on(const char* name);
// Nothing if it cannot be read.
std::optional<std::string> contents_of(const std::string& path);
// The strings and numbers of a JSON object, as text. Empty if it is none.
Query members_of(const std::string& json);
// An endpoint's URL with a scheme, and with no slash at its end.
std::string endpoint_url(std::string text, std::string_view default_scheme = "https://");

// The body of the answer. Throws kAccess, naming `source`, unless that is a success.
std::string ask_for_credentials(HttpClient& client, const std::string& source, const Request& request);
// It refers to `body`.
Request form_request(const std::string& url, const std::string& body);
// From an OAuth 2 answer.
Credentials bearer_token_in(const std::string& json, const std::string& source);

inline constexpr std::string_view kInstanceHint =
    "or allow the machine's own identity with PATCHFEED_INSTANCE_METADATA=1 (patchfeedd --instance-metadata)";

}  // namespace patchfeed::remote
