#pragma once

#include <string>
#include <string_view>

// The files that hold credentials. These throw kUsage, naming `option`, and never show a file's content.
namespace patchfeed {

// A token travels in this header, after this prefix.
inline constexpr std::string_view kTokenHeader = "authorization";
inline constexpr std::string_view kTokenPrefix = "Bearer ";

// Empty for an empty `path`.
std::string read_pem(const std::string& path, std::string_view option);
// Without the white space around it. Empty for an empty `path`.
std::string read_token(const std::string& path, std::string_view option);

}  // namespace patchfeed
