#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "patchfeed/error.h"

namespace patchfeed {

// Turns a file's bytes into UTF-8 text, a piece at a time. A file is UTF-16 if its byte order mark says so. Any other
// is taken for UTF-8 and passed on unchecked, so that a stray byte in a comment or an unused column does no harm.
class TextDecoder {
 public:
  // `name` and `fault` are for errors.
  explicit TextDecoder(std::string name, ErrorCode fault = ErrorCode::kData) : name_(std::move(name)), fault_(fault) {}

  // The first piece must hold all of the mark, which is dropped. Later ones may end inside a character.
  std::string decode(std::string_view bytes, bool is_last);

 private:
  std::string name_;
  ErrorCode fault_;
  bool started_ = false;
  std::shared_ptr<void> utf16_;  // an iconv_t, or null for UTF-8
  std::string unfinished_;
};

// The same for a whole file.
inline std::string decode_text(std::string_view bytes, const std::string& name, ErrorCode fault = ErrorCode::kData) {
  return TextDecoder(name, fault).decode(bytes, true);
}

struct Character {
  char32_t code = 0;
  size_t bytes = 0;  // 0 if the text does not start with valid UTF-8
};
// Thread-safe. `text` must not be empty.
Character first_character(std::string_view text);

}  // namespace patchfeed
