// Trains a voxel classifier for one epoch of examples/reference.yaml, and watches the daemon's memory meanwhile.
#include <patchfeed/loader.h>
#include <unistd.h>

#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <string>

#include "classifier.h"

namespace {

// Redrawn in place on a terminal; in a log, a line for each tenth.
void show_progress(int64_t percent, const Classifier::Score& score) {
  const bool terminal = isatty(STDERR_FILENO) != 0;
  if (!terminal && percent % 10 != 0) return;
  std::fprintf(stderr, "%s[%-40s] %3" PRId64 "%%  loss %.2f  accuracy %4.1f%%%s", terminal ? "\r" : "",
               std::string(percent * 40 / 100, '#').c_str(), percent, score.loss / score.rows,
               100 * score.correct / score.rows, terminal && percent < 100 ? "" : "\n");
}

double mebibytes(int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

void train_one_epoch(const char* spec_path) {
  patchfeed::Loader loader(patchfeed::Spec::from_file(spec_path), {.memory = "256MiB"});
  std::fprintf(stderr, "%" PRId64 " samples in %" PRId64 " steps\n", loader.samples(), loader.size());

  Classifier classifier;
  Classifier::Score score;
  int64_t step = 0;
  int64_t samples = 0;
  int64_t percent = 0;
  int64_t rss_at_start = 0;
  int64_t rss_in_middle = 0;
  const auto started = std::chrono::steady_clock::now();
  for (const patchfeed::Batch& batch : loader) {
    classifier.train(batch, score);
    samples += batch.size();
    if (step == 0) rss_at_start = loader.daemon_memory().rss;
    if (step == loader.size() / 2) rss_in_middle = loader.daemon_memory().rss;
    if (const int64_t now = ++step * 100 / loader.size(); now > percent) {
      show_progress(percent = now, score);
      score = {};
    }
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;

  const patchfeed::DaemonMemory at_end = loader.daemon_memory();
  std::printf("trained on %" PRId64 " samples in %.1f s: %.0f samples/s\n", samples, elapsed.count(),
              static_cast<double>(samples) / elapsed.count());
  std::printf("daemon RSS: start %.1f MiB, middle %.1f MiB, end %.1f MiB (budget %.0f MiB)\n", mebibytes(rss_at_start),
              mebibytes(rss_in_middle), mebibytes(at_end.rss), mebibytes(at_end.budget));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fprintf(stderr, "usage: %s examples/reference.yaml\n", argv[0]);
    return 2;
  }
  try {
    train_one_epoch(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
