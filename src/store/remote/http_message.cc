#include "store/remote/http_message.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/url.h"
#include "store/remote/xml.h"

namespace patchfeed::remote {

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string Response::fault_code() const {
  std::string code = header("x-ms-error-code");
  (void)read_xml(body, [&](std::string_view path, const std::string& text) {
    if (path.ends_with("Error/Code")) code = text;
  });
  const auto json = nlohmann::json::parse(body, nullptr, false);
  if (json.is_object() && json.contains("error") && json["error"].is_string()) code = json["error"];
  const auto is_plain = [](unsigned char letter) { return std::isalpha(letter) != 0 || letter == '_'; };
  return code.size() <= 48 && std::ranges::all_of(code, is_plain) ? code : "";
}

std::string Response::status_text() const {
  const std::string code = fault_code();
  return code.empty() ? std::to_string(status) : fmt::format("{} ({})", status, code);
}

std::string query_text(const Query& query) {
  // Signatures need the order of the encoded names.
  Query encoded;
  for (const auto& [name, value] : query) encoded[percent_encoded(name)] = percent_encoded(value);
  std::string text;
  for (const auto& [name, value] : encoded) text += fmt::format("{}{}={}", text.empty() ? "" : "&", name, value);
  return text;
}

std::string origin_of(const std::string& url) {
  const Url parts(url);
  return fmt::format("{}{}", parts.scheme, parts.host);
}

}  // namespace patchfeed::remote
