#include "engine_run.h"

#include <deque>
#include <fstream>
#include <sstream>

#include "spec/job_from_spec.h"
#include "spec/spec_yaml.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

constexpr int64_t kDaemonAtStart = 32 * kMiB;

struct Silent final : Reporter {
  void progress(std::string_view /*task*/, int64_t /*done*/, int64_t /*total*/) override {}
  void warn(const std::string& /*message*/) override {}
};

}  // namespace

std::string contents_of(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

JobSpec read_job_spec(const std::string& path) {
  v1::Open open;
  *open.mutable_spec() = parse_spec(contents_of(path), path, std::filesystem::current_path());
  return job_from_spec(open);
}

EngineRun run_engine(const JobSpec& spec, const StorageOptions& options, int threads, double seconds,
                     FunctionRef<void()> on_run) {
  Storage storage(options);
  Workers workers(storage, worker_count(options.memory, threads));
  const Budget::Share base = reserve_base(storage.budget, kDaemonAtStart, workers.threads());
  Silent silent;
  Mapping slots;
  Stream stream(storage, workers, spec, {.held = kHeldSlots}, std::nullopt, silent);
  const SlotPlan& plan = stream.slots();
  slots = Mapping::anonymous(plan.bytes());
  std::deque<Scheduler::Started> started;
  int64_t step = 0;
  const auto run_for_a_while = [&] {
    on_run();
    EngineRun run{.workers = workers.threads(), .prefetch = plan.prefetch};
    for (const double began = steady_seconds(); run.seconds < seconds; run.seconds = steady_seconds() - began) {
      for (; std::ssize(started) < plan.prefetch; ++step) {
        started.push_back(stream.scheduler().start({0, 0, step}, slots.data() + step % plan.count * plan.slot_bytes));
      }
      started.front().filled.get();
      run.samples += started.front().rows;
      started.pop_front();
    }
    return run;
  };
  run_for_a_while();
  return run_for_a_while();
}

}  // namespace patchfeed
