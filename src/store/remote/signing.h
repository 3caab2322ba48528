#pragma once

#include <ctime>
#include <optional>
#include <string>
#include <string_view>

#include "store/remote/credentials.h"
#include "store/remote/http_message.h"

namespace patchfeed::remote {

std::string sha256_hex(std::string_view bytes);
std::string hmac_sha256(std::string_view key, std::string_view bytes);
// Nothing if `pem` is no private key.
std::optional<std::string> rsa_sha256(std::string_view pem, std::string_view bytes);
std::string base64(std::string_view bytes);
std::optional<std::string> from_base64(std::string_view text);

// Adds the headers of AWS's Signature Version 4, which covers all that `request` has. The path and the query of its URL
// must be as percent_encoded() and query_text() give them.
void sign_for_aws(Request& request, const Credentials& credentials, const std::string& region,
                  const std::string& service, std::time_t now);

// Adds the headers of Azure Storage's Shared Key. `query` is that of the request's URL, and `key` is decoded.
void sign_for_azure(Request& request, const Query& query, const std::string& account, const std::string& key,
                    std::time_t now);

}  // namespace patchfeed::remote
