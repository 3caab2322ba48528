#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <limits>

#include "base/error.h"
#include "base/url.h"
#include "formats/formats.h"
#include "formats/masked_volume.h"
#include "formats/text_fields.h"
#include "formats/writing/array_writer.h"
#include "formats/writing/geometry_from.h"
#include "formats/zarr/writer/zarr_folder.h"
#include "json_output.h"
#include "kernels/converter.h"
#include "local.h"
#include "stitch/missing_voxels.h"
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

std::string as_folder(const std::string& path) {
  std::error_code absent;
  return normal_path(is_url(path) ? path : fs::weakly_canonical(fs::absolute(path), absent).string()) + "/";
}

void check_output(const ConvertFlags& flags, const ArrayName& array) {
  const bool is_zarr = output_format(flags.out).is_folder;
  const std::string out = ArrayName::parse(flags.out).file;
  std::error_code absent;
  if (fs::equivalent(out, array.file, absent)) fail(ErrorCode::kUsage, "{}: is the input; choose another name", out);
  const std::string input = as_folder(array.file + array.inner);
  const std::string output = as_folder(out);
  const bool may_lie_in_it = lowercase(out).ends_with(".npy") || (is_zarr && image_of_label(output));
  if ((output.starts_with(as_folder(array.file)) && !may_lie_in_it) || input.starts_with(output)) {
    fail(ErrorCode::kUsage, "{}: would change the input, {}; write it elsewhere", out, array.file);
  }
  if (!flags.force && is_taken(out))
    fail(ErrorCode::kData, "{}: exists; choose another name, or replace it with --force", out);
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

// A scaled value cannot be told from its neighbours as surely as a stored one, so that too becomes NaN.
bool writes_nodata_as_nan(const ArrayInfo& info, const OutputFormat& format) {
  return info.nodata && (info.shows_nodata_as_nan || (info.encoding.scale && format.holds_nodata));
}

void inherit_meaning(const Volume& volume, WriterSpec& output, Reporter& reporter) {
  const ArrayInfo& info = volume.info();
  const OutputFormat& format = output_format(output.name);
  output.geometry = geometry_from(info);
  if (format.holds_nodata && writes_nodata_as_nan(info, format)) {
    output.nodata = std::numeric_limits<long double>::quiet_NaN();
  } else if (format.holds_nodata && info.nodata && can_hold(output.dtype, *info.nodata)) {
    output.nodata = info.nodata;
  }
  output.has_mask = has_mask(volume) && format.holds_mask != nullptr && format.holds_mask(output.geometry);
  if (format.holds_place != nullptr && !info.is_placeholder && !format.holds_place(output.geometry)) {
    reporter.warn(
        fmt::format("{}: its format cannot say in full where {} lies; .zarr and .h5 can", output.name, volume.name()));
  }
  if ((has_mask(volume) && !output.has_mask) || (info.nodata && !format.holds_nodata && !info.shows_nodata_as_nan)) {
    reporter.warn(
        fmt::format("{}: has the values of missing voxels, but will not say which they are; .tif can", output.name));
  }
}

void copy_mask(std::unique_ptr<Volume> volume, const Geometry& geometry, ArrayWriter& writer) {
  const std::unique_ptr<Volume> marked = mark_missing(std::move(volume));
  marked->prepare([] {});
  const ArrayInfo& info = marked->info();
  const std::vector<int> axes = geometry.axes_of(AxisKind::kSpace);
  for_each_tile(Box::whole({info.shape[axes[0]], info.shape[axes[1]]}), {1024, 1024}, [&](const Box& box) {
    const std::vector<std::byte> valid = valid_voxels(*marked, info.nodata.value_or(0), {axes[0], axes[1]}, box);
    writer.write_mask({valid.data(), box, c_strides(box.size, 1)});
  });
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
  const OutputFormat& format = output_format(flags.out);
  const bool chunked = format.has_chunks;
  if (!chunked && !flags.chunks.empty()) fail(ErrorCode::kUsage, "--chunks: is for .h5 and .zarr; leave it out");
  Storage storage(one_pass_options(flags.cache));
  const std::unique_ptr<Volume> volume = open_volume(storage, array);
  const ArrayInfo& info = volume->info();

  TerminalReporter reporter;
  // NPY holds any array, bfloat16 as its bits, and no geometry.
  const bool is_npy = &format == &kNpyOutput;
  const DType dtype = is_npy ? info.encoding.value_dtype() : stored_dtype(flags.out, info.encoding.value_dtype());
  WriterSpec output{.name = flags.out,
                    .shape = info.shape,
                    .dtype = dtype,
                    .overwrite = flags.force,
                    .codec = flags.codec,
                    .level = flags.level};
  check_codec(output);
  if (!is_npy && (info.shape.rank() == 0 || Box::whole(info.shape).empty())) {
    fail(ErrorCode::kData, "{}: has no axes or no voxels; write it as .npy", volume->name());
  }
  if (!is_npy) inherit_meaning(*volume, output, reporter);
  if (chunked)
    output.chunk = chunk_for(*volume, flags.chunks.empty() ? usual_chunk(info) : parse_shape(flags.chunks, "--chunks"));

  const int64_t slab_bytes = std::clamp(storage.budget.total() / 8, kMiB, 32 * kMiB);
  const Coords tile = tile_for(info, output.chunk, slab_bytes / size_of(dtype));
  // A writer holds a chunk, its shuffled copy and what that packs to.
  const int64_t chunk_bytes = chunked ? output.chunk.product() * size_of(dtype) : 0;
  // Others put their axes in order through two buffers, and a bucket is sent many chunks at once.
  const int64_t writer_bytes = is_url(flags.out) ? 24 * kMiB : chunked || is_npy ? 0 : 5 * kMiB;
  const Budget::Share program = reserve_program(storage.budget);
  const Budget::Share share = storage.budget.reserve(
      std::max(slab_bytes, chunk_bytes) + 3 * chunk_bytes + writer_bytes + volume->working_bytes(),
      "converting " + volume->name(), chunked ? "raise --memory, or lower --chunks" : "raise --memory");
  if (!is_npy) check_writable(output);
  const auto unpacking = [&] { reporter.progress("unpacking", 0, 0); };
  volume->prepare(unpacking);
  if (volume->info().access == Access::kUnpacked) (void)volume->warm(1, unpacking);
  // Only a Zarr, being a folder, always has a name while it is written.
  std::optional<DeferredSignals> signals;
  if (format.is_folder) signals.emplace();
  const std::unique_ptr<ArrayWriter> writer = is_npy ? format.open(output) : open_writer(output);
  int64_t done = 0;
  read_tiles(
      *volume, dtype, tile,
      [&](const MutableView& values) {
        DeferredSignals::check();
        writer->write({values.data, values.box, values.strides});
        reporter.progress("converting", done += values.box.size.product(), info.shape.product());
      },
      writes_nodata_as_nan(info, format));
  if (output.has_mask) copy_mask(open_volume(storage, array), output.geometry, *writer);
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
