#include <CLI/CLI.hpp>

#include "commands.h"
#include "core/error.h"
#include "core/program.h"
#include "core/system.h"

namespace patchfeed::cli {
namespace {

// Adds a command that calls `run` with the flags that the caller goes on to bind.
template <typename Flags>
std::pair<CLI::App*, Flags*> add_command(CLI::App& app, const char* name, const char* summary, const char* example,
                                         void (*run)(const Flags&)) {
  auto flags = std::make_shared<Flags>();
  CLI::App* command = app.add_subcommand(name, summary);
  command->footer(std::string("Example: ") + example);
  command->callback([flags, run] { run(*flags); });
  return {command, flags.get()};
}

void add_cache_flags(CLI::App& command, CacheFlags& flags) {
  command.add_option("--memory", flags.memory, "Memory budget, such as 256MiB");
  command.add_option("--cache-dir", flags.cache_dir, "Folder of the disk cache");
  command.add_option("--cache-size", flags.cache_size, "Quota of the disk cache, such as 20GiB");
}

void add_convert(CLI::App& app) {
  const auto [command, flags] = add_command(app, "convert", "Write a whole array as NPY, in bounded memory",
                                            "patchfeed convert labels/07.h5:/mask mask.npy", convert);
  command->add_option("ARRAY", flags->array, "FILE, or FILE:/inner")->required();
  command->add_option("OUT", flags->out, "The .npy file to write")->required();
  command->add_flag("--force", flags->force, "Replace OUT if it exists");
  add_cache_flags(*command, flags->cache);
}

void add_inspect(CLI::App& app) {
  const auto [command, flags] = add_command(app, "inspect", "Describe a file's arrays from its headers",
                                            "patchfeed inspect scan.nii.gz", inspect);
  command->add_option("PATH", flags->path, "FILE, or FILE:/inner")->required();
  command->add_flag("--json", flags->json, "Print JSON");
}

// Takes the words after "--" off `argc`, since the parser would take apart one such as [1,2].
void add_run(CLI::App& app, int& argc, char** argv) {
  const auto [command, flags] =
      add_command(app, "run", "Run the command after --, its processes sharing one daemon and one budget",
                  "patchfeed run --memory 2GiB -- torchrun --nproc-per-node 8 train.py", run_command);
  add_cache_flags(*command, flags->cache);
  if (argc < 2 || std::string_view(argv[1]) != "run") return;
  char** const mark = std::find(argv, argv + argc, std::string_view("--"));
  if (mark != argv + argc) flags->command.assign(mark + 1, argv + argc);
  argc = static_cast<int>(mark - argv);
  command->allow_extras(flags->command.empty());  // so that a missing "--" gets our message
}

void add_stream_flags(CLI::App& command, StreamFlags& flags) {
  command.add_option("SPEC", flags.spec, "The spec, in YAML or JSON")->required();
  command.add_option("--address", flags.address, "The daemon; by default PATCHFEED_ADDRESS, else a private one");
  command.add_option("--transport", flags.transport, "auto, shm or grpc");
  command.add_option("--rank", flags.rank, "This rank, from 0");
  command.add_option("--world", flags.world, "The number of ranks");
  command.add_option("--prefetch", flags.prefetch, "Batches in flight; by default the daemon chooses");
  add_cache_flags(command, flags.cache);
}

void add_dump(CLI::App& app) {
  const auto [command, flags] = add_command(app, "dump", "Write a stream's batches as one NPY file for each tensor",
                                            "patchfeed dump job.yaml --out step370 --start 370 --batches 1", dump);
  add_stream_flags(*command, flags->stream);
  command->add_option("--out", flags->out, "The folder to write")->required();
  command->add_option("--epoch", flags->epoch, "The epoch, from 0");
  command->add_option("--start", flags->start, "The first step, from 0");
  command->add_option("--batches", flags->batches, "How many at most; by default to the epoch's end")
      ->check(CLI::Range(int64_t{1}, std::numeric_limits<int64_t>::max(), "POSITIVE"));
}

void add_stats(CLI::App& app) {
  const auto [command, flags] = add_command(app, "stats", "Measure a spec's images, for normalize: {from: FILE}",
                                            "patchfeed stats train.yaml --kind ct --mask seg --out stats.json", stats);
  command->add_option("SPEC", flags->spec, "The spec, in YAML or JSON")->required();
  command->add_option("--out", flags->out, "The JSON file to write; by default standard output");
  command->add_option("--kind", flags->kind, "The scheme to record; by default each field's own, else zscore")
      ->check(CLI::IsMember({"clip", "zscore", "percentiles", "ct"}));
  command->add_option("--mask", flags->mask, "A source whose non-zero voxels alone count; by default each field's own");
  command->add_option("--root", flags->roots, "NAME=DIR, for paths under root://NAME")->allow_extra_args(false);
  add_cache_flags(*command, flags->cache);
}

void add_bench(CLI::App& app) {
  const auto [command, flags] = add_command(app, "bench", "Measure a stream's speed and the daemon's peak memory",
                                            "patchfeed bench job.yaml --seconds 5 --memory 256MiB", bench);
  add_stream_flags(*command, flags->stream);
  command->add_option("--seconds", flags->seconds, "How long to run")
      ->check(CLI::Range(0.001, 1e6, "POSITIVE"))
      ->capture_default_str();
  command->add_option("--device", flags->device, "cuda:N, to copy the batches to a GPU");
  command->add_flag("--json", flags->json, "Print JSON");
}

void add_cache(CLI::App& app) {
  CLI::App* cache = app.add_subcommand("cache", "List, warm or clear the disk cache")->require_subcommand(1);
  const auto [list, list_flags] =
      add_command(*cache, "list", "Show what the disk cache holds", "patchfeed cache list", cache_list);
  list->add_option("--cache-dir", list_flags->cache.cache_dir, "Folder of the disk cache");
  list->add_flag("--json", list_flags->json, "Print JSON");
  const auto [warm, warm_flags] = add_command(*cache, "warm", "Decode compressed arrays into the disk cache now",
                                              "patchfeed cache warm job.yaml", cache_warm);
  warm->add_option("PATH", warm_flags->paths, "A spec, FILE, or FILE:/inner")->required();
  add_cache_flags(*warm, warm_flags->cache);
  const auto [clear, clear_flags] =
      add_command(*cache, "clear", "Remove all that the disk cache holds", "patchfeed cache clear", cache_clear);
  clear->add_option("--cache-dir", clear_flags->cache.cache_dir, "Folder of the disk cache");
}

int run(int argc, char** argv) {
  CLI::App app("Inspect volumes, and stream training patches from them.", "patchfeed");
  app.set_version_flag("--version", std::string("patchfeed ") + release_version());
  app.require_subcommand(1);
  add_inspect(app);
  add_convert(app);
  add_dump(app);
  add_bench(app);
  add_stats(app);
  add_run(app, argc, argv);
  add_cache(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (std::fflush(stdout) != 0) fail(ErrorCode::kResources, "cannot write to standard output: {}", errno_text());
  return 0;
}

}  // namespace
}  // namespace patchfeed::cli

int main(int argc, char** argv) {
  return patchfeed::run_program("patchfeed", [&] { return patchfeed::cli::run(argc, argv); });
}
