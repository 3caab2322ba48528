// Measures what a slow store costs a stream.
//
//   slow_store SPEC MILLISECONDS SECONDS PATH...
//
// It runs the engine in this process, within the budget that a daemon of 256 MiB leaves it: first on the files as they
// are, and then on copies of PATH... in a store that delays every read. It prints both rates and their ratio.

#include <deque>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/error.h"
#include "base/program.h"
#include "engine/stream.h"
#include "spec/job_from_spec.h"
#include "spec/spec_yaml.h"
#include "store/memory_store.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMemory = 256 * kMiB;
constexpr int64_t kDaemonAtStart = 32 * kMiB;

struct Silent final : Reporter {
  void progress(std::string_view /*task*/, int64_t /*done*/, int64_t /*total*/) override {}
  void warn(const std::string& /*message*/) override {}
};

std::string contents_of(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

// The first half of the time fills the caches, and is not counted.
double samples_per_second(const JobSpec& spec, const std::shared_ptr<Store>& store, double seconds) {
  Storage storage({.memory = kMemory, .cache_size = 0, .store = store});
  Workers workers(storage, worker_count(kMemory, 0));
  const Budget::Share base = reserve_base(storage.budget, kDaemonAtStart, workers.threads());
  Silent silent;
  Mapping slots;
  Stream stream(storage, workers, spec, {.held = kHeldSlots}, std::nullopt, silent);
  const SlotPlan& plan = stream.slots();
  slots = Mapping::anonymous(plan.bytes());
  std::deque<Scheduler::Started> started;
  const double counts_from = steady_seconds() + seconds;
  int64_t samples = 0;
  for (int64_t step = 0; steady_seconds() < counts_from + seconds; ++step) {
    started.push_back(stream.scheduler().start({0, 0, step}, slots.data() + step % plan.count * plan.slot_bytes));
    if (std::ssize(started) <= plan.prefetch) continue;
    started.front().filled.get();
    if (steady_seconds() >= counts_from) samples += started.front().rows;
    started.pop_front();
  }
  return static_cast<double>(samples) / seconds;
}

int run(const std::vector<std::string>& arguments) {
  v1::Open open;
  *open.mutable_spec() = parse_spec(contents_of(arguments.at(0)), arguments.at(0), fs::current_path());
  const JobSpec spec = job_from_spec(open);
  const std::chrono::milliseconds delay(std::stoi(arguments.at(1)));
  const double seconds = std::stod(arguments.at(2));

  const auto slow = std::make_shared<MemoryStore>();
  for (const std::string& given : std::span(arguments).subspan(3)) {
    const fs::path path = fs::absolute(given);
    if (!fs::is_directory(path)) {
      slow->put(path, contents_of(path));
      continue;
    }
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path)) {
      if (entry.is_regular_file()) slow->put(entry.path(), contents_of(entry.path()));
    }
  }
  slow->intercept([&](MemoryStore::Call call, const std::string& /*path*/) {
    if (call == MemoryStore::Call::kRead) std::this_thread::sleep_for(delay);
  });
  const double direct = samples_per_second(spec, nullptr, seconds);
  const double delayed = samples_per_second(spec, slow, seconds);
  fmt::print("{:.0f} samples/s as it is, {:.0f} with the delay: {:.2f}\n", direct, delayed, delayed / direct);
  return 0;
}

}  // namespace
}  // namespace patchfeed

int main(int argc, char** argv) {
  return patchfeed::run_program("slow_store", [&] { return patchfeed::run({argv + 1, argv + argc}); });
}
