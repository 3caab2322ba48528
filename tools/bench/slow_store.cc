// Measures what a slow store costs a stream.
//
//   slow_store SPEC MILLISECONDS SECONDS PATH...
//
// It runs the engine in this process, within the budget that a daemon of 256 MiB leaves it: on the files as they are,
// on copies of PATH... in a store in memory, and on that store with every read delayed once the stream is open. It
// prints the rates, and the share of each of the first two that the last keeps.

#include <thread>

#include "base/error.h"
#include "base/program.h"
#include "engine_run.h"
#include "store/memory_store.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

double samples_per_second(const JobSpec& spec, const std::shared_ptr<Store>& store, double seconds,
                          FunctionRef<void()> on_run) {
  const EngineRun run = run_engine(spec, {.memory = 256 * kMiB, .cache_size = 0, .store = store}, 0, seconds, on_run);
  fmt::print("{:.1f} chunks decoded for each sample\n",
             static_cast<double>(run.chunks_decoded) / static_cast<double>(run.samples));
  return static_cast<double>(run.samples) / run.seconds;
}

int run(const std::vector<std::string>& arguments) {
  const JobSpec spec = read_job_spec(arguments.at(0));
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
  const double direct = samples_per_second(spec, nullptr, seconds, [] {});
  const double prompt = samples_per_second(spec, slow, seconds, [] {});
  const double delayed = samples_per_second(spec, slow, seconds, [&] {
    slow->intercept([&](MemoryStore::Call call, const std::string& /*path*/) {
      if (call == MemoryStore::Call::kRead) std::this_thread::sleep_for(delay);
    });
  });
  fmt::print("samples/s: {:.0f} from files, {:.0f} from the store, {:.0f} with the delay; it keeps {:.2f} and {:.2f}\n",
             direct, prompt, delayed, delayed / direct, delayed / prompt);
  return 0;
}

}  // namespace
}  // namespace patchfeed

int main(int argc, char** argv) {
  return patchfeed::run_program("slow_store", [&] { return patchfeed::run({argv + 1, argv + argc}); });
}
