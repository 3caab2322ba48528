#pragma once

#include <string>

#include "base/function_ref.h"

namespace patchfeed {

// Returns body's exit status. If it throws, prints the message and returns 2 for wrong usage, else 1.
int run_program(const char* name, FunctionRef<int()> body) noexcept;

// The path of the program that was built or installed with this code: beside a program, in a Python package, or beside
// a library's folder. If there is none, it is where one should lie.
std::string installed_program(const std::string& name);

}  // namespace patchfeed
