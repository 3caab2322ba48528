#include "base/program.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "base/text.h"
#include "patchfeed/error.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

fs::path own_binary() {
  Dl_info library{};
  std::error_code error;
  // Only a shared library's name is a path that can be trusted.
  const bool is_library = dladdr(reinterpret_cast<void*>(own_binary), &library) != 0 &&
                          fs::path(library.dli_fname).filename().native().find(".so") != std::string::npos;
  return is_library ? fs::canonical(library.dli_fname, error) : fs::read_symlink("/proc/self/exe", error);
}

}  // namespace

std::string installed_program(const std::string& name) {
  const fs::path folder = "/" / own_binary().parent_path();
  for (const char* relative : {".", "bin", PATCHFEED_BIN_FROM_LIB, "../bin"}) {
    const fs::path candidate = folder / relative / name;
    if (access(candidate.c_str(), X_OK) == 0) return candidate.lexically_normal();
  }
  return folder / name;
}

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
