// The most samples a second that copying allows: every core copies random patches' rows out of resident memory into
// batches, with no budget, no queue and no client. It tries several ways to copy a row, and prints the fastest's rate.
//
//   copy_limit SECONDS BATCH SIDE {Z Y X GLOB}...
//
// Each GLOB names one field's NPY files, which hold cubes of SIDE voxels.
#include <fcntl.h>
#include <fmt/core.h>
#include <glob.h>
#include <hwy/cache_control.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <random>
#include <thread>
#include <vector>

#include "base/box.h"
#include "base/error.h"
#include "base/program.h"
#include "base/system.h"
#include "copy_ways.h"

namespace patchfeed {
namespace {

struct Field {
  Coords size;
  int64_t element_size = 0;
  std::vector<Mapping> files;
  std::vector<const std::byte*> volumes;
};

struct Task {
  double seconds = 0;
  int64_t batch = 0;
  int64_t side = 0;
  std::vector<Field> fields;
};

void map_volumes(const std::string& pattern, int64_t side, Field& field) {
  glob_t found{};
  if (glob(pattern.c_str(), 0, nullptr, &found) != 0) fail(ErrorCode::kData, "{}: names no file", pattern);
  for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
    const Descriptor file(open(path, O_RDONLY));
    const int64_t size = lseek(file.get(), 0, SEEK_END);
    const Mapping& mapping = field.files.emplace_back(size, PROT_READ, MAP_SHARED | MAP_POPULATE, file.get(), 0);
    field.element_size = size / (side * side * side);
    if (!mapping || field.element_size == 0) fail(ErrorCode::kData, "{}: cannot map {}^3 voxels", path, side);
    field.volumes.push_back(mapping.data() + size - field.element_size * side * side * side);
  }
  globfree(&found);
}

double samples_per_second(const Task& task, CopyPatch copy, double seconds) {
  Coords window{1, 1, 1};
  int64_t sample_bytes = 0;
  for (const Field& field : task.fields) {
    for (int axis = 0; axis < 3; ++axis) window[axis] = std::max(window[axis], field.size[axis]);
    sample_bytes += field.size.product() * field.element_size;
  }
  std::atomic<double> rate = 0;
  const auto work = [&](int seed) {
    const Mapping batch(task.batch * sample_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE,
                        -1, 0);
    std::mt19937 random(seed);
    const auto below = [&](int64_t end) { return static_cast<int64_t>(random()) % end; };
    const auto start = std::chrono::steady_clock::now();
    const auto elapsed = [&] {
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    int64_t samples = 0;
    while (elapsed() < seconds) {
      std::byte* to = batch.data();
      for (int64_t row = 0; row < task.batch; ++row, ++samples) {
        const int64_t subject = below(std::ssize(task.fields[0].volumes));
        Coords center = window;
        for (int axis = 0; axis < 3; ++axis) center[axis] = below(task.side - window[axis] + 1) + window[axis] / 2;
        for (const Field& field : task.fields) {
          int64_t corner = 0;
          for (int axis = 0; axis < 3; ++axis) corner = corner * task.side + center[axis] - field.size[axis] / 2;
          const std::byte* from = field.volumes.at(subject) + corner * field.element_size;
          to = copy(field.size, field.element_size, from, task.side, to);
        }
      }
      hwy::FlushStream();
    }
    rate += static_cast<double>(samples) / elapsed();
  };
  std::vector<std::jthread> threads(usable_cpus());
  for (int seed = 0; std::jthread & thread : threads) thread = std::jthread(work, seed++);
  threads.clear();
  return rate;
}

double limit(const std::vector<std::string>& words) {
  if (words.size() < 7 || words.size() % 4 != 3) fail(ErrorCode::kUsage, "give SECONDS BATCH SIDE {{Z Y X GLOB}}...");
  Task task{std::stod(words[0]), std::stol(words[1]), std::stol(words[2])};
  for (size_t i = 3; i < words.size(); i += 4) {
    Field& field = task.fields.emplace_back();
    field.size = {std::stol(words[i]), std::stol(words[i + 1]), std::stol(words[i + 2])};
    map_volumes(words[i + 3], task.side, field);
  }
  const CopyWays ways = copy_ways();
  const double seconds_each = task.seconds / static_cast<double>(ways.size());
  double best = 0;
  for (const CopyPatch way : ways) best = std::max(best, samples_per_second(task, way, seconds_each));
  return best;
}

}  // namespace
}  // namespace patchfeed

int main(int argc, char** argv) {
  return patchfeed::run_program("copy_limit", [&] {
    fmt::print("{}\n", patchfeed::limit({argv + 1, argv + argc}));
    return 0;
  });
}
