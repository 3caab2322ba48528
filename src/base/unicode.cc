#include "base/unicode.h"

#include <iconv.h>

#include <cstdint>
#include <span>

#include "base/error.h"

namespace patchfeed {
namespace {

std::shared_ptr<void> open_converter(const char* to, const char* from) {
  iconv_t converter = iconv_open(to, from);
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    fail(ErrorCode::kResources, "cannot convert {} to {}: {}; install the C library's gconv modules", from, to,
         errno_text());
  }
  return {converter, iconv_close};
}

// Converts as much as is valid and fits, and removes that from `bytes`. Returns the bytes written.
size_t convert(iconv_t converter, std::string_view& bytes, std::span<char> out) {
  char* from = const_cast<char*>(bytes.data());
  char* to = out.data();
  size_t left = bytes.size();
  size_t room = out.size();
  if (left > 0) iconv(converter, &from, &left, &to, &room);
  bytes.remove_prefix(bytes.size() - left);
  return out.size() - room;
}

}  // namespace

std::string TextDecoder::decode(std::string_view bytes, bool is_last) {
  if (!std::exchange(started_, true)) {
    if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) utf16_ = open_converter("UTF-8", "UTF-16");
    if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  }
  if (!utf16_) return std::string(bytes);
  unfinished_ += bytes;
  std::string_view rest = unfinished_;
  std::string text(2 * rest.size(), '\0');
  text.resize(convert(utf16_.get(), rest, text));
  // A character has at most four bytes, so a longer rest is not one that the next piece finishes.
  if (rest.size() >= (is_last ? 1 : 4)) {
    fail(fault_, "{}: starts as UTF-16, but is damaged or cut short; save it again, as UTF-8", name_);
  }
  unfinished_.erase(0, unfinished_.size() - rest.size());
  return text;
}

Character first_character(std::string_view text) {
  if (const auto lead = static_cast<unsigned char>(text[0]); lead < 0x80) return {lead, 1};
  thread_local const std::shared_ptr<void> converter = open_converter("UTF-32LE", "UTF-8");
  text = text.substr(0, 4);
  std::string_view rest = text;
  char32_t code = 0;
  convert(converter.get(), rest, {reinterpret_cast<char*>(&code), sizeof code});
  return {code, text.size() - rest.size()};
}

}  // namespace patchfeed
