#include "store/remote/credentials.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <ctime>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "base/url.h"
#include "store/remote/http_client.h"

namespace patchfeed::remote {

Credentials RenewedCredentials::get() {
  constexpr double kMarginSeconds = 300;
  // Files get rotated, so what has no expiry is looked for again too.
  constexpr double kLookAgainSeconds = 60;
  constexpr double kPauseAfterFailure = 2;
  const auto is_good = [&] { return current_ && (current_->expires == 0 || unix_seconds() < current_->expires); };
  std::unique_lock finding(finding_, std::defer_lock);
  {
    const std::lock_guard lock(mutex_);
    // One thread renews, and the others go on with what there is.
    if (is_good() && (unix_seconds() < renew_at_ || !finding.try_lock())) return *current_;
  }
  if (!finding) finding.lock();
  std::unique_lock lock(mutex_);
  if (unix_seconds() >= renew_at_) {
    lock.unlock();
    std::optional<Credentials> found;
    std::exception_ptr failure;
    try {
      found = find_();
    } catch (const Error&) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    const double now = unix_seconds();
    renew_at_ = now + kPauseAfterFailure;
    if (found) {
      const double life = found->expires - now;
      renew_at_ = now + (found->expires == 0 ? kLookAgainSeconds : std::max(life / 2, life - kMarginSeconds));
      current_ = std::move(found);
    }
  }
  if (failure_ && !is_good()) std::rethrow_exception(failure_);
  return current_.value_or(Credentials());
}

bool RenewedCredentials::discard() {
  const std::lock_guard lock(mutex_);
  if (current_ && current_->source.empty()) return false;
  current_.reset();
  renew_at_ = 0;
  return true;
}

double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::optional<double> parse_time(const std::string& text) {
  std::tm time{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &time);
  if (rest == nullptr) return std::nullopt;
  std::tm zone{};
  strptime(rest + std::strspn(rest, ".0123456789"), "%z", &zone);
  return static_cast<double>(timegm(&time) - zone.tm_gmtoff);
}

std::string trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kSpaces) + 1));
}

std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::string value = trimmed(environment(name)); !value.empty()) return value;
  }
  return "";
}

bool is_switched_on(const char* name) {
  const std::string value = environment(name);
  return std::ranges::any_of(std::array{"1", "yes", "true", "on"},
                             [&](const char* word) { return strcasecmp(value.c_str(), word) == 0; });
}

std::optional<std::string> contents_of(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

Query members_of(const std::string& json) {
  Query members;
  const auto object = nlohmann::json::parse(json, nullptr, false);
  if (!object.is_object()) return members;
  for (const auto& [name, value] : object.items()) {
    if (value.is_string()) members[name] = value.get<std::string>();
    if (value.is_number()) members[name] = value.dump();
  }
  return members;
}

std::string endpoint_url(std::string text, std::string_view default_scheme) {
  while (text.ends_with('/')) text.pop_back();
  return text.starts_with("http://") || text.starts_with("https://") ? text : std::string(default_scheme) + text;
}

std::string ask_for_credentials(HttpClient& client, const std::string& source, const Request& request) {
  Response response;
  try {
    response = client.fetch(
        source, [&] { return request; }, kMiB);
  } catch (const Error& error) {
    throw Error(ErrorCode::kAccess, error.what());
  }
  if (response.ok()) return std::move(response.body);
  fail(ErrorCode::kAccess, "{}: {} answered {} when asked for credentials; check that they are valid", source,
       origin_of(request.url), response.status_text());
}

Request form_request(const std::string& url, const std::string& body) {
  return {.method = "POST",
          .url = url,
          .headers = {{"content-type", "application/x-www-form-urlencoded"}},
          .body = std::as_bytes(std::span(body))};
}

Credentials bearer_token_in(const std::string& json, const std::string& source) {
  Query answer = members_of(json);
  const double life = std::strtod(answer["expires_in"].c_str(), nullptr);
  if (answer["access_token"].empty()) {
    fail(ErrorCode::kAccess, "{}: the answer holds no access token; check the endpoint", source);
  }
  return {.source = source, .token = answer["access_token"], .expires = life > 0 ? unix_seconds() + life : 0};
}

}  // namespace patchfeed::remote
