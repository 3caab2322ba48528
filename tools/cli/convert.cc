#include <filesystem>

#include "commands.h"
#include "core/error.h"
#include "formats/formats.h"
#include "io/export_npy.h"
#include "progress_bar.h"

namespace patchfeed::cli {
namespace {

void check_output(const ConvertFlags& flags, const ArrayName& array) {
  namespace fs = std::filesystem;
  if (!flags.out.ends_with(".npy")) fail(ErrorCode::kUsage, "{}: convert writes NPY; end the name in .npy", flags.out);
  std::error_code absent;
  if (fs::equivalent(flags.out, array.file, absent)) {
    fail(ErrorCode::kUsage, "{}: is the input; choose another name", flags.out);
  }
  if (!flags.force && fs::exists(fs::symlink_status(flags.out, absent))) {
    fail(ErrorCode::kData, "{}: exists; choose another name, or replace it with --force", flags.out);
  }
}

}  // namespace

void convert(const ConvertFlags& flags) {
  const ArrayName array = ArrayName::parse(flags.array);
  check_output(flags, array);
  StorageOptions options{.memory = 256 * kMiB, .cache_dir = flags.cache.cache_dir};
  if (!flags.cache.memory.empty()) options.memory = parse_bytes(flags.cache.memory, "--memory");
  // One pass gains nothing from the disk cache, so it is used only on request.
  if (flags.cache.cache_dir.empty()) options.cache_size = 0;
  if (!flags.cache.cache_size.empty()) options.cache_size = parse_bytes(flags.cache.cache_size, "--cache-size");
  Storage storage(options);
  const std::unique_ptr<Volume> volume = open_volume(storage, array);

  const int64_t slab_bytes = std::clamp(options.memory / 8, kMiB, 32 * kMiB);
  const Budget::Share share = storage.budget.reserve(
      resident_set().now + 8 * kMiB + slab_bytes + volume->working_bytes(), "converting " + volume->name());
  volume->prepare([] {});
  ProgressBar bar;
  export_npy(*volume, flags.out, slab_bytes, [&](int64_t done, int64_t total) { bar.show("converting", done, total); });
}

}  // namespace patchfeed::cli
