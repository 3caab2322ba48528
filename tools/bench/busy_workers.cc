// Simulates a machine with many cores, and measures how busy one stream keeps its workers.
//
//   busy_workers SPEC WORKERS MEMORY SECONDS
//
// The linker puts a wait behind each piece of work, many times as long as the piece took. So the workers mostly sleep,
// and a few cores can carry them all. It shows how the engine spreads work, and nothing of memory bandwidth.

#include <thread>

#include "base/crew.h"
#include "base/error.h"
#include "base/program.h"
#include "engine_run.h"

namespace patchfeed {
namespace {

constexpr double kSlowdown = 60;

std::atomic<double> busy_seconds = 0;
thread_local bool in_step = false;

void wait_for_work_done(bool stays_in_step = in_step);

}  // namespace

bool real_take(Claims* claims) asm("__real__ZN9patchfeed6Claims4takeEv");
bool slow_take(Claims* claims) asm("__wrap__ZN9patchfeed6Claims4takeEv");
int64_t real_pieces(int64_t values) asm("__real__ZN9patchfeed13useful_piecesEl");
int64_t slow_pieces(int64_t values) asm("__wrap__ZN9patchfeed13useful_piecesEl");
double real_cpu_seconds() asm("__real__ZN9patchfeed18thread_cpu_secondsEv");
double slow_cpu_seconds() asm("__wrap__ZN9patchfeed18thread_cpu_secondsEv");

// These three are called between pieces, before work is split, and at both ends of a worker's step.
bool slow_take(Claims* claims) {
  wait_for_work_done();
  return real_take(claims);
}

int64_t slow_pieces(int64_t values) {
  wait_for_work_done();
  return real_pieces(values);
}

double slow_cpu_seconds() {
  wait_for_work_done(!in_step);
  return real_cpu_seconds();
}

namespace {

void wait_for_work_done(bool stays_in_step) {
  thread_local double paid_until = 0;
  const double now = real_cpu_seconds();
  const double work = now - std::exchange(paid_until, now);
  // What comes before a step's first call is the search for a task, and no work.
  if (!std::exchange(in_step, stays_in_step) || work < 20e-6) return;
  std::this_thread::sleep_for(std::chrono::duration<double>(work * (kSlowdown - 1)));
  busy_seconds += work * kSlowdown;
  paid_until = real_cpu_seconds();
}

int run(const std::vector<std::string>& arguments) {
  const int workers = std::stoi(arguments.at(1));
  const double seconds = std::stod(arguments.at(3));
  double before = 0;
  const EngineRun result =
      run_engine(read_job_spec(arguments.at(0)), {.memory = parse_bytes(arguments.at(2), "MEMORY")}, workers, seconds,
                 [&] { before = busy_seconds; });
  fmt::print("{} workers were {:.0f}% busy, with {} batches in flight\n", result.workers,
             100 * (busy_seconds - before) / result.seconds / result.workers, result.prefetch);
  return 0;
}

}  // namespace
}  // namespace patchfeed

int main(int argc, char** argv) {
  return patchfeed::run_program("busy_workers", [&] { return patchfeed::run({argv + 1, argv + argc}); });
}
