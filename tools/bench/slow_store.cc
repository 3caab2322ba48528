// Measures what a slow store costs a stream.
//
//   slow_store SPEC MILLISECONDS SECONDS PATH...
//
// It runs the engine in this process, within the budget that a daemon of 256 MiB leaves it: on the files as they are,
// on copies of PATH... in a store in memory, and on that store with every read delayed once the stream is open. It
// takes these in turn five times, and prints the medians of the rates, and of the shares of the first two that the last
// keeps.

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/program.h"
#include "engine_run.h"
#include "store/memory_store.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

constexpr int kRounds = 5;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

double samples_per_second(const JobSpec& spec, const std::shared_ptr<Store>& store, double seconds,
                          FunctionRef<void()> on_run) {
  const EngineRun run = run_engine(spec, {.memory = 256 * kMiB, .cache_size = 0, .store = store}, 0, seconds, on_run);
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
  std::vector<double> direct;
  std::vector<double> prompt;
  std::vector<double> delayed;
  std::vector<double> of_direct;
  std::vector<double> of_prompt;
  for (int round = 0; round < kRounds; ++round) {
    slow->intercept(nullptr);
    direct.push_back(samples_per_second(spec, nullptr, seconds, [] {}));
    prompt.push_back(samples_per_second(spec, slow, seconds, [] {}));
    delayed.push_back(samples_per_second(spec, slow, seconds, [&] {
      slow->intercept([&](MemoryStore::Call call, const std::string& /*path*/) {
        if (call == MemoryStore::Call::kRead) std::this_thread::sleep_for(delay);
      });
    }));
    of_direct.push_back(delayed.back() / direct.back());
    of_prompt.push_back(delayed.back() / prompt.back());
  }
  fmt::print("samples/s: {:.0f} from files, {:.0f} from the store, {:.0f} with the delay; it keeps {:.2f} and {:.2f}\n",
             median(direct), median(prompt), median(delayed), median(of_direct), median(of_prompt));
  fmt::print("in single rounds it keeps {:.2f} to {:.2f} of the store's\n", std::ranges::min(of_prompt),
             std::ranges::max(of_prompt));
  return 0;
}

}  // namespace
}  // namespace patchfeed

int main(int argc, char** argv) {
  return patchfeed::run_program("slow_store", [&] { return patchfeed::run({argv + 1, argv + argc}); });
}
