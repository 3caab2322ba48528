#include "inspection/check.h"

#include "base/error.h"
#include "json_output.h"
#include "local.h"
#include "terminal.h"

namespace patchfeed::cli {
namespace {

CheckResult run_checks(const CheckFlags& flags) {
  std::vector<JobSpec> parts;
  try {
    parts = read_jobs(flags.spec, flags.part);
  } catch (const Error& error) {
    return {0, {{Problem::Severity::kError, "spec", flags.spec, "", error.what()}}};
  }
  Storage storage(storage_options(flags.cache, flags.roots));
  const Budget::Share program = reserve_program(storage.budget);
  TerminalReporter reporter;
  return check_parts(storage, parts, flags.headers, reading_threads(), reporter);
}

}  // namespace

int check(const CheckFlags& flags) {
  const CheckResult result = run_checks(flags);
  const int64_t errors = std::ranges::count_if(result.problems, &Problem::is_error);
  const int64_t warnings = std::ssize(result.problems) - errors;
  if (flags.json) {
    Json problems = Json::array();
    for (const Problem& problem : result.problems) {
      problems.push_back({{"severity", problem.is_error() ? "error" : "warning"},
                          {"kind", problem.kind},
                          {"path", text_or_null(problem.path)},
                          {"subject", text_or_null(problem.subject)},
                          {"message", problem.message}});
    }
    print_json({{"subjects", result.subjects}, {"errors", errors}, {"warnings", warnings}, {"problems", problems}});
  } else {
    for (const Problem& problem : result.problems) {
      fmt::print("{}: {}\n", problem.is_error() ? colored(Color::kRed, "error") : colored(Color::kYellow, "warning"),
                 printable(problem.message));
    }
    fmt::print("{}{}: {}\n", counted(result.subjects, "subject"), flags.headers ? ", headers only" : "",
               result.problems.empty() ? colored(Color::kGreen, "no problems")
                                       : counted(errors, "error") + ", " + counted(warnings, "warning"));
  }
  return errors > 0 ? 1 : 0;
}

}  // namespace patchfeed::cli
