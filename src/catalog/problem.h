#pragma once

#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "patchfeed/error.h"

namespace patchfeed {

// Something wrong with the data. A stream is refused at the first error; `patchfeed check` lists them all.
struct Problem {
  enum class Severity { kError, kWarning };

  Severity severity = Severity::kError;
  std::string_view kind;  // a literal, which docs/check.md lists
  std::string path;       // of the array at fault, if one is
  std::string subject;
  std::string message;  // names the file, the cause and the remedy
  ErrorCode code = ErrorCode::kData;

  [[nodiscard]] bool is_error() const { return severity == Severity::kError; }
};

// May be called from several threads, and may throw.
using ProblemSink = FunctionRef<void(Problem)>;

// Runs `step`, and hands a fault of the data to `sink` as an error like `problem`. Returns whether there was none.
inline bool attempt(Problem problem, ProblemSink sink, FunctionRef<void()> step) {
  try {
    step();
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kData && error.code() != ErrorCode::kAccess) throw;
    problem.message = error.what();
    problem.code = error.code();
  }
  sink(std::move(problem));
  return false;
}

}  // namespace patchfeed
