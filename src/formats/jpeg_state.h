#pragma once

#include <array>
#include <csetjmp>
#include <cstdio>

#include "base/function_ref.h"

// It needs <cstdio> before it.
#include <jpeglib.h>

namespace patchfeed {

// libjpeg's decompressor. The library reports a fault by a call that must not return, and no exception may cross it.
// After most of its warnings it makes values up, so those count as faults too.
class JpegState : public jpeg_decompress_struct {
 public:
  using WarningTest = bool (*)(const JpegState&);

  explicit JpegState(WarningTest is_harmless = nullptr) : jpeg_decompress_struct(), is_harmless_(is_harmless) {
    err = jpeg_std_error(&errors_);
    errors_.error_exit = give_up;
    errors_.emit_message = [](j_common_ptr state, int level) {
      const JpegState& self = of(state);
      if (level < 0 && (self.is_harmless_ == nullptr || !self.is_harmless_(self))) give_up(state);
    };
  }
  JpegState(const JpegState&) = delete;
  JpegState& operator=(const JpegState&) = delete;
  ~JpegState() { jpeg_destroy_decompress(this); }

  // Returns the cause if the library fails, or else null. `work` must have no destructor to run, since the library
  // jumps out of it.
  [[nodiscard]] const char* attempt(FunctionRef<void()> work) {
    if (setjmp(escape_) != 0) return cause_.data();
    work();
    return nullptr;
  }

 private:
  static JpegState& of(j_common_ptr state) {
    return static_cast<JpegState&>(*reinterpret_cast<j_decompress_ptr>(state));
  }

  [[noreturn]] static void give_up(j_common_ptr state) {
    state->err->format_message(state, of(state).cause_.data());
    std::longjmp(of(state).escape_, 1);
  }

  WarningTest is_harmless_;
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
  std::array<char, JMSG_LENGTH_MAX> cause_{};
};

}  // namespace patchfeed
