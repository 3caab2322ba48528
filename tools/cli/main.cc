#include <CLI/CLI.hpp>

#include "base/error.h"
#include "base/program.h"
#include "base/system.h"
#include "base/text.h"
#include "commands.h"
#include "completion.h"
#include "formats/text_fields.h"

namespace patchfeed::cli {
namespace {

// Ends the program with a command's status, once the command has said why.
struct ExitStatus {
  int status;
};

// Adds a command that calls `run` with the flags that the caller goes on to bind.
template <typename Flags, typename Result>
std::pair<CLI::App*, Flags*> add_command(CLI::App& app, const char* name, const char* summary, const char* example,
                                         Result (*run)(const Flags&)) {
  auto flags = std::make_shared<Flags>();
  CLI::App* command = app.add_subcommand(name, summary);
  command->footer(std::string("Example: ") + example);
  command->callback([flags, run] {
    if constexpr (std::is_void_v<Result>) {
      run(*flags);
    } else if (const int status = run(*flags); status != 0) {
      throw ExitStatus{status};
    }
  });
  if constexpr (requires { flags->json; }) command->add_flag("--json", flags->json, "Print JSON");
  return {command, flags.get()};
}

CLI::Validator up_to(int64_t most) { return CLI::Range(int64_t{1}, most); }
CLI::Validator positive() { return CLI::Range(int64_t{1}, std::numeric_limits<int64_t>::max(), "POSITIVE"); }

// For a value that the command checks, with a better message. Help and completion show the choices.
void offer(CLI::Option* option, const char* choices) { option->type_name(std::string("{") + choices + "}"); }

template <typename Flags>
void add_spec(CLI::App& command, Flags& flags,
              const char* part = "The spec's part, such as val; by default train, where it has parts") {
  command.add_option("SPEC", flags.spec, "The spec, in YAML or JSON")->required();
  command.add_option("--part", flags.part, part);
}

void add_roots(CLI::App& command, std::vector<std::string>& roots) {
  command.add_option("--root", roots, "NAME=DIR, for paths under root://NAME")->allow_extra_args(false);
}

void add_cache_flags(CLI::App& command, CacheFlags& flags) {
  command.add_option("--memory", flags.memory, "Memory budget, such as 256MiB");
  command.add_option("--cache-dir", flags.cache_dir, "Folder of the disk cache");
  command.add_option("--cache-size", flags.cache_size, "Quota of the disk cache, such as 20GiB");
}

void add_convert(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "convert", "Write a whole array in another format, where it lies and in bounded memory",
                  "patchfeed convert scan.nii.gz scan.zarr --chunks 32x64x64 --codec zstd", convert);
  command->add_option("ARRAY", flags->array, "FILE, or FILE:/inner")->required();
  command
      ->add_option("OUT", flags->out,
                   "A name in .npy, .h5, .h5:/inner, .zarr, .nii, .nii.gz, .tif, .nrrd, .mha or .mrc")
      ->required();
  command->add_option("--chunks", flags->chunks, "For HDF5 and Zarr; by default 64x64x64, or 512x512");
  offer(command->add_option("--codec", flags->codec, "By default zstd for Zarr, and gzip for HDF5"),
        "zstd,blosc,gzip,none");
  command->add_option("--level", flags->level, "Of compression")->capture_default_str();
  command->add_flag("--force", flags->force, "Replace OUT if it exists");
  add_cache_flags(*command, flags->cache);
}

void add_inspect(CLI::App& app) {
  const auto [command, flags] = add_command(app, "inspect", "Describe the arrays in files or folders",
                                            "patchfeed inspect scan.nii.gz --stats --patch 96x96x96", inspect);
  command->add_option("PATH", flags->paths, "FILE, FILE:/inner or a folder")->required();
  command->add_flag("--stats", flags->stats, "Read the values too: range, percentiles, NaNs, histogram and classes");
  command->add_option("--patch", flags->patch, "Say what reading a patch of this size costs, and which chunks suit it");
  add_cache_flags(*command, flags->cache);
}

void add_init(CLI::App& app) {
  const auto [command, flags] = add_command(app, "init", "Write a first spec for a folder of scans",
                                            "patchfeed init nnUNet_raw/Dataset001_Liver --out job.yaml", init);
  command->add_option("FOLDER", flags->folder, "The dataset's folder")->required();
  command->add_option("--out", flags->out, "The file to write; by default standard output");
  command->add_flag("--force", flags->force, "Replace that file if it exists");
  command->add_option("--label", flags->label, "A part of the label's path, where several could be it; or none");
}

void add_check(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "check", "List every problem in a spec's data", "patchfeed check job.yaml", check);
  add_spec(*command, *flags, "Only this part of the spec, such as val; by default all");
  command->add_flag("--headers", flags->headers, "Read no values");
  add_roots(*command, flags->roots);
  add_cache_flags(*command, flags->cache);
}

void add_plan(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "plan", "Say what a spec gives and takes: steps, memory and class shares",
                  "patchfeed plan job.yaml --world 8 --memory 2GiB", plan);
  add_spec(*command, *flags);
  command->add_option("--world", flags->world, "The number of ranks")->check(positive());
  command->add_option("--streams", flags->streams, "How many of them share one daemon; by default all")
      ->check(positive());
  command->add_option("--threads", flags->threads, "The daemon's workers; by default as it would choose here")
      ->check(up_to(1024));
  command->add_option("--prefetch", flags->prefetch, "Batches in flight; by default the daemon chooses");
  command->add_option("--transport", flags->transport, "How batches travel")
      ->check(CLI::IsMember({"auto", "shm", "grpc"}));
  command->add_option("--samples", flags->samples, "How many to count classes in; by default up to 2000")
      ->check(positive());
  add_roots(*command, flags->roots);
  add_cache_flags(*command, flags->cache);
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
  add_spec(command, flags);
  command.add_option("--address", flags.address, "The daemon; by default PATCHFEED_ADDRESS, else a private one");
  offer(command.add_option("--transport", flags.transport, "How batches travel"), "auto,shm,grpc");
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
      ->check(positive());
}

void add_preview(CLI::App& app) {
  const auto [command, flags] = add_command(app, "preview", "Draw a stream's samples with their labels, as a PNG",
                                            "patchfeed preview job.yaml --out step370.png --start 370", preview);
  add_stream_flags(*command, flags->stream);
  command->add_option("--out", flags->out, "The .png file to write")->required();
  command->add_option("--epoch", flags->epoch, "The epoch, from 0");
  command->add_option("--start", flags->start, "Show the batch of this step, from 0")
      ->check(CLI::Range(int64_t{0}, std::numeric_limits<int64_t>::max(), "NONNEGATIVE"));
  command->add_option("--samples", flags->samples, "How many; by default 8, or the batch of --start")
      ->check(up_to(PreviewFlags::kMostSamples));
  command->add_option("--field", flags->fields, "Show only this field; may be repeated")->allow_extra_args(false);
  command->add_option("--size", flags->size, "Pixels on a plane's longest side")
      ->check(up_to(1024))
      ->capture_default_str();
  command->add_flag("--force", flags->force, "Replace the file even if it is not an earlier preview");
}

void add_stats(CLI::App& app) {
  const auto [command, flags] = add_command(app, "stats", "Measure a spec's images, for normalize: {from: FILE}",
                                            "patchfeed stats job.yaml --out stats.json", stats);
  add_spec(*command, *flags, "The part whose fields to record; the part train is measured, where there is one");
  command->add_option("--out", flags->out, "The JSON file to write; by default standard output");
  command->add_option("--kind", flags->kind, "The scheme to record; by default each field's own, else zscore")
      ->check(CLI::IsMember({"clip", "zscore", "percentiles", "ct"}));
  command->add_option("--mask", flags->mask, "A source whose non-zero voxels alone count; by default each field's own");
  add_roots(*command, flags->roots);
  add_cache_flags(*command, flags->cache);
}

void add_split(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "split", "Pin a spec's folds or split in a manifest, or extend one without moving anybody",
                  "patchfeed split job.yaml --out cases.csv --stratify site", pin_split);
  add_spec(*command, *flags, "The part whose sources and subjects to deal; by default train");
  command->add_option("--out", flags->out, "The CSV file to write or extend")->required();
  CLI::Option* stratify =
      command->add_option("--stratify", flags->stratify, "A column of the manifest, whose values to spread evenly");
  command->add_flag("--by-id", flags->by_id, "Pin the parts that the spec gives unpinned, in place of balanced ones")
      ->excludes(stratify);
  command->add_flag("--force", flags->force, "Write the file even if that loses some of what it holds");
  add_roots(*command, flags->roots);
  command->add_option("--memory", flags->cache.memory, "Memory budget, such as 256MiB");
}

void add_bench(CLI::App& app) {
  const auto [command, flags] = add_command(app, "bench", "Measure a stream's speed and the daemon's peak memory",
                                            "patchfeed bench job.yaml --seconds 5 --memory 256MiB", bench);
  add_stream_flags(*command, flags->stream);
  command->add_option("--seconds", flags->seconds, "How long to run")
      ->check(CLI::Range(0.001, 1e6, "POSITIVE"))
      ->capture_default_str();
  command->add_option("--device", flags->device, "cuda:N, to copy the batches to a GPU");
}

void add_top(CLI::App& app) {
  const auto [command, flags] = add_command(app, "top", "Watch a daemon's streams, and see what holds each up",
                                            "patchfeed top --address unix:/tmp/feed.sock", top);
  command->add_option("--address", flags->address, "The daemon; by default PATCHFEED_ADDRESS");
  command->add_option("--interval", flags->interval, "Seconds between readings")
      ->check(CLI::Range(0.01, 3600.0))
      ->capture_default_str();
  command->add_flag("--once", flags->once, "Print one reading, and end");
}

void add_cache(CLI::App& app) {
  CLI::App* cache = app.add_subcommand("cache", "List, warm or clear the disk cache")->require_subcommand(1);
  cache->footer("Example: patchfeed cache list");
  const auto [list, list_flags] =
      add_command(*cache, "list", "Show what the disk cache holds", "patchfeed cache list", cache_list);
  list->add_option("--cache-dir", list_flags->cache.cache_dir, "Folder of the disk cache");
  const auto [warm, warm_flags] = add_command(*cache, "warm", "Decode compressed arrays into the disk cache now",
                                              "patchfeed cache warm job.yaml", cache_warm);
  warm->add_option("PATH", warm_flags->paths, "A spec, FILE, or FILE:/inner")->required();
  warm->add_option("--part", warm_flags->part, "Only this part of a spec, such as val; by default all");
  add_cache_flags(*warm, warm_flags->cache);
  const auto [clear, clear_flags] =
      add_command(*cache, "clear", "Remove all that the disk cache holds", "patchfeed cache clear", cache_clear);
  clear->add_option("--cache-dir", clear_flags->cache.cache_dir, "Folder of the disk cache");
}

void add_doctor(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "doctor", "Show what this build and this machine offer, and what to change",
                  "srun --gpus 1 patchfeed doctor --memory 4GiB", doctor);
  add_cache_flags(*command, flags->cache);
}

// Help shows choices in braces.
std::vector<std::string> choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const size_t open = type.find('{');
  if (open == std::string::npos) return {};
  const std::vector<std::string_view> choices =
      split(std::string_view(type).substr(open + 1, type.find('}') - open - 1), ',');
  return {choices.begin(), choices.end()};
}

void describe(const CLI::App& app, const std::string& path, Grammar& grammar) {
  Grammar::Command command{path, app.get_description()};
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_lnames().empty()) {
      std::ranges::move(choices_of(*option), std::back_inserter(command.words));
    } else {
      command.flags.push_back({"--" + option->get_lnames().front(), option->get_description(),
                               option->get_expected_min() > 0, choices_of(*option)});
    }
  }
  for (const CLI::App* below : app.get_subcommands({})) {
    command.words.push_back(below->get_name());
    describe(*below, path.empty() ? below->get_name() : path + " " + below->get_name(), grammar);
  }
  grammar.commands.push_back(std::move(command));
}

void add_completion(CLI::App& app) {
  CLI::App* command = app.add_subcommand("completion", "Print a script that completes commands and flags in a shell");
  command->footer("Example: source <(patchfeed completion bash)");
  const CLI::Option* shell =
      command->add_option("SHELL", "Whose script")->check(CLI::IsMember({"bash", "zsh", "fish"}))->required();
  command->callback([&app, shell] {
    Grammar grammar;
    describe(app, "", grammar);
    fmt::print("{}", completion_script(grammar, shell->as<std::string>()));
  });
}

std::string usage_message(const CLI::App* app, const CLI::Error& error) {
  std::string message = error.what();
  if (const std::vector<std::string> words = app->remaining(); app->get_subcommands().empty() && !words.empty()) {
    std::vector<std::string> names;
    for (const CLI::App* command : app->get_subcommands({})) names.push_back(command->get_name());
    message = fmt::format("'{}' is not a command; the nearest is '{}'", words.front(), nearest(words.front(), names));
  }
  // The words may be file names, from a glob.
  return printable(message) + "\nRun with --help for more information.\n";
}

int run(int argc, char** argv) {
  CLI::App app("Inspect volumes, and stream training patches from them.", "patchfeed");
  app.set_version_flag("--version", std::string("patchfeed ") + release_version());
  app.require_subcommand(1);
  app.footer("Example: patchfeed init scans --out job.yaml && patchfeed check job.yaml");
  app.failure_message(usage_message);
  add_inspect(app);
  add_init(app);
  add_check(app);
  add_preview(app);
  add_plan(app);
  add_bench(app);
  add_top(app);
  add_dump(app);
  add_stats(app);
  add_split(app);
  add_convert(app);
  add_run(app, argc, argv);
  add_cache(app);
  add_doctor(app);
  add_command(app, "schema", "Print the spec's JSON Schema, for editors", "patchfeed schema > spec.schema.json",
              schema);
  add_completion(app);
  int status = 0;
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const ExitStatus& exit) {
    status = exit.status;
  }
  if (std::fflush(stdout) != 0) fail(ErrorCode::kResources, "cannot write to standard output: {}", errno_text());
  return status;
}

}  // namespace
}  // namespace patchfeed::cli

int main(int argc, char** argv) {
  // Later releases of gRPC would print a notice whenever a daemon ends.
  setenv("GRPC_VERBOSITY", "ERROR", 0);
  return patchfeed::run_program("patchfeed", [&] { return patchfeed::cli::run(argc, argv); });
}
