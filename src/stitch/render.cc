#include "stitch/render.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "formats/zarr/writer/zarr_layout.h"
#include "formats/zarr/writer/zarr_run.h"
#include "kernels/converter.h"
#include "kernels/float_kernels.h"
#include "stitch/source_grid.h"

namespace patchfeed {
namespace {

constexpr int64_t kChunkElements = int64_t{1} << 18;
// Several chunks at once make longer rows, which unchunked formats write faster.
constexpr int64_t kChunksInBox = 4;

// The largest divisor of `window` up to `most`; or the window itself, if that would be a sliver.
int64_t divisor_of(int64_t window, int64_t most) {
  int64_t length = std::min(window, most);
  while (window % length != 0) --length;
  return length * 8 < std::min(window, most) ? window : length;
}

// Ranks meet at multiples of the window. And a chunk no larger than that is complete soon after its first window.
Coords chunk_for(const StitchPlan& plan, bool is_in_place) {
  Coords chunk = compact_tile(plan.grid.source_shape, kChunkElements);
  if (!is_in_place) return chunk;
  Coords sides = plan.grid.source_shape;
  for (int axis = 0; axis < sides.rank(); ++axis) {
    int64_t& side = sides[plan.grid.source_axis[axis]];
    if (plan.is_unchanged(axis)) side = std::min(side, plan.window[axis]);
  }
  chunk = compact_tile(sides, kChunkElements);
  for (int axis = 0; axis < sides.rank(); ++axis) {
    const int own = plan.grid.source_axis[axis];
    if (sides[own] < plan.grid.source_shape[own]) chunk[own] = divisor_of(sides[own], chunk[own] * 3 / 2);
  }
  return chunk;
}

// The bits of `value` in a dtype of 8 bytes, whose range holds it.
uint64_t word_of(DType dtype, long double value) {
  if (dtype == DType::kFloat64) return std::bit_cast<uint64_t>(static_cast<double>(value));
  const long double whole = std::rint(value);
  return whole < 0 ? static_cast<uint64_t>(static_cast<int64_t>(whole)) : static_cast<uint64_t>(whole);
}

// The channel that stands for the number of the highest.
constexpr int64_t kArgmax = -1;

}  // namespace

// Samples a small box of the source's grid. Value is as for Canvas::read.
template <typename Value>
class Renderer::Part {
 public:
  // `target` gets the values in the output's dtype.
  Part(const Renderer& renderer, const MutableView& target)
      : renderer_(renderer),
        canvas_(renderer.canvas_),
        target_(target),
        source_(renderer.plan_, target.box, kind_of(canvas_.spec().prediction) != 'f') {}

  // Where nothing is interpolated, floats give the same result as doubles, and are much quicker.
  void fill(int64_t channel) {
    std::vector<float> floats;
    if (channel == kArgmax) {
      if (!canvas_.is_narrow() || source_.interpolates()) return store(argmax());
      if (!canvas_.read_argmax(source_.needed(), floats)) fail_nan();
      if (!source_.is_as_needed()) return store(source_.sample(floats));
    } else {
      if (!canvas_.is_narrow() || !source_.is_as_needed()) return store(sample(channel));
      canvas_.read(channel, source_.needed(), floats);
      if (float_kernels().any_outside(floats)) fail_nan();
    }
    convert(floats.data(), DType::kFloat32);
  }

 private:
  [[noreturn]] void fail_nan() const {
    fail(ErrorCode::kData, "subject {}: predictions of inf and -inf blend to NaN; run the model in a wider dtype",
         renderer_.plan_.id);
  }

  const std::vector<Value>& sample(int64_t channel) {
    const std::vector<Value>& values = source_.sample(canvas_, channel);
    if (std::ranges::any_of(values, [](Value value) { return std::isnan(value); })) fail_nan();
    return values;
  }

  // The first of equal maxima, as in NumPy.
  std::vector<Value> argmax() {
    std::vector<Value> best = sample(0);
    std::vector<Value> classes(best.size());
    for (int64_t channel = 1; channel < canvas_.spec().channels; ++channel) {
      const std::vector<Value>& values = sample(channel);
      for (size_t i = 0; i < best.size(); ++i) {
        if (values[i] <= best[i]) continue;
        best[i] = values[i];
        classes[i] = static_cast<Value>(channel);
      }
    }
    return classes;
  }

  [[nodiscard]] bool is_exact() const { return canvas_.spec().labels && renderer_.output_.dtype != DType::kBool; }

  void store(const std::vector<Value>& values) const {
    if constexpr (std::is_same_v<Value, long double>) {
      const bool stays_whole = is_exact() || kind_of(renderer_.output_.dtype) != 'f';
      const DType from = stays_whole ? canvas_.spec().prediction : DType::kFloat64;
      std::vector<uint64_t> words(values.size());
      std::ranges::transform(values, words.begin(), [&](long double value) { return word_of(from, value); });
      convert(words.data(), from);
    } else {
      convert(values.data(), DType::kFloat64);
    }
  }

  void convert(const void* values, DType from) const {
    const DType dtype = renderer_.output_.dtype;
    if (Converter({from}, dtype, is_exact()).copy(source_.view_of(values, size_of(from)), target_)) return;
    fail(ErrorCode::kData, "subject {}: has a label that {} cannot hold exactly; widen dtype, or leave it out",
         renderer_.plan_.id, name_of(dtype));
  }

  const Renderer& renderer_;
  Canvas& canvas_;
  MutableView target_;
  SourceBox<Value> source_;
};

Renderer::Renderer(Canvas& canvas, const StitchPlan& plan, const RenderSpec& spec, Heartbeat heartbeat)
    : canvas_(canvas),
      plan_(plan),
      argmax_(spec.argmax),
      has_channels_(canvas.spec().channels > 1 && !spec.argmax),
      is_zarr_(output_format(spec.name).is_folder),
      flat_axes_(asks_for_ome(spec.name) ? plan.flat_axes : Coords()),
      output_{.name = spec.name,
              .shape = on_output(canvas.spec().channels, 1, plan.grid.source_shape),
              .dtype = spec.dtype,
              .chunk = on_output(1, 1, chunk_for(plan, spec.run != nullptr)),
              .geometry = flat_axes_.rank() > 0 ? plan.full_geometry : plan.geometry,
              .may_move_axes = true,
              .overwrite = spec.overwrite,
              .run = spec.run} {
  if (has_channels_) output_.geometry = output_.geometry.with_channel_first();
  const OutputFormat& format = output_format(spec.name);
  if (format.holds_nodata) output_.nodata = nodata_for(plan.nodata, spec.dtype, argmax_ ? canvas.spec().channels : 0);
  const bool masks = !output_.nodata && format.holds_mask != nullptr && format.holds_mask(output_.geometry);
  if (output_.nodata || masks) missing_ = MissingVoxels::open(plan.nodata, heartbeat);
  output_.has_mask = masks && missing_;
  writer_ = open_writer(output_);
}

// The ranks at the region's edges take in whatever lies outside it.
Box Renderer::written() const {
  Box box = Box::whole(plan_.grid.source_shape);
  for (int axis = 0; axis < box.rank(); ++axis) {
    const int own = plan_.grid.source_axis[axis];
    const int64_t end = plan_.owned.end(axis) == plan_.region.end(axis) ? box.size[own] : plan_.owned.end(axis);
    box.start[own] = plan_.owned.start[axis] == plan_.region.start[axis] ? 0 : plan_.owned.start[axis];
    box.size[own] = end - box.start[own];
  }
  return box;
}

Coords Renderer::piece() const {
  Coords piece = chunk_for(plan_, output_.run != nullptr);
  if (!is_zarr_) piece[piece.rank() - 1] *= kChunksInBox;
  return piece;
}

Coords Renderer::on_output(int64_t channel, int64_t flat, const Coords& spatial) const {
  Coords all;
  if (has_channels_) all.push_back(channel);
  const int64_t* next = spatial.begin();
  for (int axis = 0; axis < spatial.rank() + flat_axes_.rank(); ++axis) {
    all.push_back(std::ranges::count(flat_axes_, axis) > 0 ? flat : *next++);
  }
  return all;
}

void Renderer::write(const Box& piece, Heartbeat heartbeat) {
  heartbeat();
  const bool is_zero_already =
      is_zarr_ && !output_.nodata && (output_.run == nullptr || !output_.run->has_old_chunks());
  if (is_zero_already && SourceBox<double>(plan_, piece, true).is_outside()) return;
  const std::vector<std::byte> valid = missing_ ? missing_->valid_in(piece) : std::vector<std::byte>();
  if (output_.has_mask) writer_->write_mask({valid.data(), piece, c_strides(piece.size, 1)});
  const int64_t channels = canvas_.spec().channels;
  const int threads = threads_for(piece.size.product() * channels);
  if (argmax_) return write_channel(piece, kArgmax, valid, threads);
  // Most of a Zarr's time goes into compression, which its writer lets threads share.
  run_in_parallel(channels, is_zarr_ ? threads : 1, [&](int64_t channel) {
    heartbeat();
    write_channel(piece, channel, valid, is_zarr_ ? 1 : threads_for(piece.size.product()));
  });
}

void Renderer::write_channel(const Box& piece, int64_t channel, std::span<const std::byte> valid, int threads) const {
  const int64_t element_size = size_of(output_.dtype);
  std::vector<std::byte> elements(piece.size.product() * element_size);
  const MutableView target{elements.data(), piece, c_strides(piece.size, element_size)};
  // Two of the canvas's tiles at a time stay in the processor's cache.
  Coords size = piece.size;
  for (int axis = 0; axis < size.rank(); ++axis)
    size[plan_.grid.source_axis[axis]] = canvas_.tile()[axis] * (axis + 1 == size.rank() ? 2 : 1);
  std::vector<Box> parts;
  for_each_tile(piece, size, [&](const Box& part) { parts.push_back(part); });
  run_in_parallel(std::ssize(parts), threads, [&](int64_t i) {
    canvas_.is_wide() ? Part<long double>(*this, target.slice(parts[i])).fill(channel)
                      : Part<double>(*this, target.slice(parts[i])).fill(channel);
  });
  if (output_.nodata) {
    const uint64_t nodata = element_of(output_.dtype, *output_.nodata);
    for (size_t i = 0; i < valid.size(); ++i) {
      if (valid[i] == std::byte{0}) std::memcpy(&elements[i * element_size], &nodata, element_size);
    }
  }
  const Box box{on_output(channel, 0, piece.start), on_output(1, 1, piece.size)};
  writer_->write({elements.data(), box, c_strides(box.size, element_size)});
}

}  // namespace patchfeed
