#include "base/program.h"

#include <cstdio>

#include "base/text.h"
#include "patchfeed/error.h"

namespace patchfeed {

int run_program(const char* name, FunctionRef<int()> body) noexcept {
  try {
    return body();
  } catch (const std::exception& exception) {
    std::fprintf(stderr, "%s: %s\n", name, printable(exception.what()).c_str());
    const auto* error = dynamic_cast<const Error*>(&exception);
    return error != nullptr && error->code() == ErrorCode::kUsage ? 2 : 1;
  }
}

}  // namespace patchfeed
