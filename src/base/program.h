#pragma once

#include "base/function_ref.h"

namespace patchfeed {

// Returns body's exit status. If it throws, prints the message and returns 2 for wrong usage, else 1.
int run_program(const char* name, FunctionRef<int()> body) noexcept;

}  // namespace patchfeed
