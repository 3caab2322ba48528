#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace patchfeed {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

// "1.5 GiB"
std::string bytes_text(int64_t bytes);
// Reads "256MiB", "1.5G", "2Gi" (all binary), "500MB" (decimal) or plain bytes. Throws kUsage naming `option`.
int64_t parse_bytes(std::string_view text, std::string_view option);

// Of ASCII letters only, whatever the locale.
std::string lowercase(std::string_view text);
// What the names of numbered files have in common, in lower case.
std::string without_digits(std::string_view name);

// `pattern` with every {id} replaced.
std::string with_id(std::string pattern, std::string_view id);

// The candidate with the fewest edits from `word`; empty if there are none.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);
// "a, b, c", cut short after `limit` items.
std::string list_text(const std::vector<std::string>& items, size_t limit = 16);
// Escapes control characters and invalid UTF-8, which would drive a terminal or be refused by Protobuf.
std::string printable(std::string_view text);

}  // namespace patchfeed
