#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>

#include "base/error.h"
#include "formats/formats.h"
#include "formats/geometry_from.h"
#include "formats/text_fields.h"
#include "json_output.h"
#include "local.h"
#include "stitch/array_writer.h"
#include "stitch/tiles.h"
#include "terminal.h"

namespace patchfeed::cli {
namespace {

namespace fs = std::filesystem;

std::atomic<int> caught_signal = 0;

// While it lives, a signal to end waits for check(), so that the unfinished output is gone before the process is. The
// signal then ends the process as it would have. A second one does so at once.
class DeferredSignals {
 public:
  DeferredSignals() {
    struct sigaction deferred {};
    deferred.sa_handler = [](int number) { caught_signal = number; };
    deferred.sa_flags = SA_RESTART | SA_RESETHAND;
    for (auto& [number, before] : signals_) {
      sigaction(number, nullptr, &before);
      if (before.sa_handler != SIG_IGN) sigaction(number, &deferred, nullptr);
    }
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals() {
    for (const auto& [number, before] : signals_) sigaction(number, &before, nullptr);
    if (caught_signal != 0) std::raise(caught_signal);
  }

  static void check() {
    if (caught_signal != 0) fail(ErrorCode::kUsage, "interrupted");
  }

 private:
  std::array<std::pair<int, struct sigaction>, 3> signals_{{{SIGHUP, {}}, {SIGINT, {}}, {SIGTERM, {}}}};
};

void check_output(const ConvertFlags& flags, const ArrayName& array) {
  check_output_name(flags.out, false);
  const std::string out = ArrayName::parse(flags.out).file;
  std::error_code absent;
  if (fs::equivalent(out, array.file, absent)) fail(ErrorCode::kUsage, "{}: is the input; choose another name", out);
  const auto as_folder = [&](const std::string& path) {
    return (fs::weakly_canonical(fs::absolute(path), absent) / "").string();
  };
  const bool in_the_input = as_folder(out).starts_with(as_folder(array.file)) && !lowercase(out).ends_with(".npy");
  if (in_the_input || as_folder(array.file).starts_with(as_folder(out))) {
    fail(ErrorCode::kUsage, "{}: would change the input, {}; write it elsewhere", out, array.file);
  }
  check_replaceable(out, flags.force);
}

// Cubes of about 2^18 voxels, and one channel.
Coords usual_chunk(const ArrayInfo& info) {
  const int spatial = info.shape.rank() - (info.channel_axis ? 1 : 0);
  return Coords::filled(std::min(spatial, 3), spatial >= 3 ? 64 : spatial == 2 ? 512 : 1 << 18);
}

// `given` on the last spatial axes, or on all; 1 on the others, but for the colours of a pixel.
Coords chunk_for(const Volume& volume, const Coords& given) {
  const ArrayInfo& info = volume.info();
  Coords chunk = info.shape;
  int left = given.rank();
  for (int axis = chunk.rank() - 1; axis >= 0; --axis) {
    const bool is_channel = axis == info.channel_axis && given.rank() < chunk.rank();
    if (!is_channel || axis + 1 < chunk.rank())
      chunk[axis] = std::min(chunk[axis], !is_channel && left > 0 ? given[--left] : 1);
    chunk[axis] = std::max<int64_t>(1, chunk[axis]);
  }
  if (left > 0) {
    fail(ErrorCode::kUsage, "--chunks: has {} axes, but {} has {}; give no more", given.rank(), volume.name(),
         chunk.rank());
  }
  return chunk;
}

void inherit_geometry(const Volume& volume, OutputSpec& output, Reporter& reporter) {
  const ArrayInfo& info = volume.info();
  output.has_channels = info.channel_axis == 0;
  if (info.channel_axis > 0) {
    return reporter.warn(fmt::format(
        "{}: will not record its geometry, nor that axis {} is the channel; state that with axes in the spec",
        output.name, *info.channel_axis));
  }
  const ptrdiff_t skipped = output.has_channels && !info.spacing.empty() ? 1 : 0;
  output.geometry = geometry_from(info, {info.spacing.begin() + skipped, info.spacing.end()});
}

// Whole chunks of the output, and so many of them as to hold one of the input's if there is room.
Coords tile_for(const ArrayInfo& info, const Coords& chunk, int64_t max_elements) {
  if (chunk.rank() == 0) return tile_of_chunks(info.shape, info.chunk, max_elements);
  Coords both = chunk;
  for (int axis = 0; axis < info.chunk.rank(); ++axis)
    both[axis] = round_up(std::clamp<int64_t>(info.shape[axis], 1, info.chunk[axis]), chunk[axis]);
  return tile_of_chunks(info.shape, both.product() <= max_elements ? both : chunk,
                        std::max(max_elements, chunk.product()));
}

}  // namespace

void convert(const ConvertFlags& flags) {
  const ArrayName array = ArrayName::parse(flags.array);
  check_output(flags, array);
  const bool chunked = has_chunks(flags.out);
  if (!chunked && !flags.chunks.empty()) fail(ErrorCode::kUsage, "--chunks: is for .h5 and .zarr; leave it out");
  Storage storage(one_pass_options(flags.cache));
  const std::unique_ptr<Volume> volume = open_volume(storage, array);
  const ArrayInfo& info = volume->info();

  TerminalReporter reporter;
  // NPY holds any array, bfloat16 as its bits, and no geometry.
  const bool is_npy = lowercase(flags.out).ends_with(".npy");
  const DType dtype = is_npy ? info.encoding.value_dtype() : stored_dtype(flags.out, info.encoding.value_dtype());
  OutputSpec output{.name = flags.out,
                    .shape = info.shape,
                    .dtype = dtype,
                    .overwrite = flags.force,
                    .codec = flags.codec,
                    .level = flags.level};
  check_codec(output);
  if (!is_npy && (info.shape.rank() == 0 || Box::whole(info.shape).empty())) {
    fail(ErrorCode::kData, "{}: has no axes or no voxels; write it as .npy", volume->name());
  }
  if (!is_npy) inherit_geometry(*volume, output, reporter);
  if (chunked)
    output.chunk = chunk_for(*volume, flags.chunks.empty() ? usual_chunk(info) : parse_shape(flags.chunks, "--chunks"));

  const int64_t slab_bytes = std::clamp(storage.budget.total() / 8, kMiB, 32 * kMiB);
  const Coords tile = tile_for(info, output.chunk, slab_bytes / size_of(dtype));
  // A writer holds a chunk, its shuffled copy and what that packs to.
  const int64_t chunk_bytes = chunked ? output.chunk.product() * size_of(dtype) : 0;
  const Budget::Share program = reserve_program(storage.budget);
  const Budget::Share share = storage.budget.reserve(
      std::max(slab_bytes, chunk_bytes) + 3 * chunk_bytes + volume->working_bytes(), "converting " + volume->name(),
      chunked ? "raise --memory, or lower --chunks" : "raise --memory");
  if (!is_npy) check_writable(output);
  const auto unpacking = [&] { reporter.progress("unpacking", 0, 0); };
  volume->prepare(unpacking);
  if (volume->info().access == Access::kUnpacked) (void)volume->warm(1, unpacking);
  // Only a Zarr, being a folder, always has a name while it is written.
  std::optional<DeferredSignals> signals;
  if (lowercase(flags.out).ends_with(".zarr")) signals.emplace();
  const std::unique_ptr<ArrayWriter> writer = is_npy ? open_npy_writer(output) : open_writer(output);
  int64_t done = 0;
  read_tiles(*volume, dtype, tile, [&](const MutableView& values) {
    DeferredSignals::check();
    writer->write({values.data, values.box, values.strides});
    reporter.progress("converting", done += values.box.size.product(), info.shape.product());
  });
  DeferredSignals::check();
  writer->finish();
  reporter.clear();
  if (!flags.json) return;
  print_json({{"path", flags.out},
              {"shape", json_of(info.shape)},
              {"dtype", name_of(dtype)},
              {"chunks", chunked ? json_of(output.chunk) : Json()}});
}

}  // namespace patchfeed::cli
