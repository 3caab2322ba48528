#include "stitch/render.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "formats/zarr/writer/zarr_run.h"
#include "kernels/converter.h"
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

Coords with_channel(int64_t channel, const Coords& spatial, bool channels) {
  Coords all;
  if (channels) all.push_back(channel);
  for (const int64_t value : spatial) all.push_back(value);
  return all;
}

}  // namespace

// One box of the source's grid, in the output's dtype. Value is as for Canvas::read.
template <typename Value>
class Renderer::Piece {
 public:
  Piece(const Renderer& renderer, const Box& box, Heartbeat heartbeat)
      : renderer_(renderer),
        canvas_(renderer.canvas_),
        output_(renderer.output_),
        box_(box),
        source_(renderer.plan_, box, kind_of(canvas_.spec().prediction) != 'f'),
        heartbeat_(heartbeat) {}

  void write() {
    heartbeat_();
    const bool is_zero_already =
        renderer_.is_zarr_ && !output_.nodata && (output_.run == nullptr || !output_.run->has_old_chunks());
    if (is_zero_already && source_.is_outside()) return;
    if (renderer_.missing_) valid_ = renderer_.missing_->valid_in(box_);
    if (output_.has_mask) renderer_.writer_->write_mask({valid_.data(), box_, c_strides(box_.size, 1)});
    if (renderer_.argmax_) return write(0, argmax());
    for (int64_t channel = 0; channel < canvas_.spec().channels; ++channel) write(channel, sample(channel));
  }

 private:
  const std::vector<Value>& sample(int64_t channel) {
    heartbeat_();
    const std::vector<Value>& values = source_.sample(canvas_, channel);
    if (std::ranges::any_of(values, [](Value value) { return std::isnan(value); })) {
      fail(ErrorCode::kData, "subject {}: predictions of inf and -inf blend to NaN; run the model in a wider dtype",
           renderer_.plan_.id);
    }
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

  void write(int64_t channel, const std::vector<Value>& values) const {
    const DType dtype = output_.dtype;
    const bool exact = canvas_.spec().labels && dtype != DType::kBool;
    DType from = DType::kFloat64;
    std::vector<uint64_t> words;
    if constexpr (std::is_same_v<Value, long double>) {
      if (exact || kind_of(dtype) != 'f') from = canvas_.spec().prediction;
      words.resize(values.size());
      std::ranges::transform(values, words.begin(), [&](long double value) { return word_of(from, value); });
    }
    const View given = words.empty() ? source_.view_of(values.data()) : source_.view_of(words.data());
    const int64_t element_size = size_of(dtype);
    std::vector<std::byte> elements(values.size() * element_size);
    if (!Converter({from}, dtype, exact).copy(given, {elements.data(), box_, c_strides(box_.size, element_size)})) {
      fail(ErrorCode::kData, "subject {}: has a label that {} cannot hold exactly; widen dtype, or leave it out",
           renderer_.plan_.id, name_of(dtype));
    }
    if (output_.nodata) {
      const uint64_t nodata = element_of(dtype, *output_.nodata);
      for (size_t i = 0; i < valid_.size(); ++i) {
        if (valid_[i] == std::byte{0}) std::memcpy(&elements[i * element_size], &nodata, element_size);
      }
    }
    const bool channels = renderer_.has_channels_;
    const Box target{with_channel(channel, box_.start, channels), with_channel(1, box_.size, channels)};
    renderer_.writer_->write({elements.data(), target, c_strides(target.size, element_size)});
  }

  const Renderer& renderer_;
  Canvas& canvas_;
  const OutputSpec& output_;
  Box box_;
  SourceBox<Value> source_;
  Heartbeat heartbeat_;
  std::vector<std::byte> valid_;  // empty if that is unknown
};

Renderer::Renderer(Canvas& canvas, const StitchPlan& plan, const RenderSpec& spec, Heartbeat heartbeat)
    : canvas_(canvas),
      plan_(plan),
      argmax_(spec.argmax),
      has_channels_(canvas.spec().channels > 1 && !spec.argmax),
      is_zarr_(output_format(spec.name).is_folder),
      output_{.name = spec.name,
              .shape = with_channel(canvas.spec().channels, plan.grid.source_shape, has_channels_),
              .dtype = spec.dtype,
              .chunk = with_channel(1, chunk_for(plan, spec.run != nullptr), has_channels_),
              .geometry = has_channels_ ? plan.geometry.with_channel_first() : plan.geometry,
              .may_move_axes = true,
              .overwrite = spec.overwrite,
              .run = spec.run} {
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

void Renderer::write(const Box& piece, Heartbeat heartbeat) {
  canvas_.is_wide() ? Piece<long double>(*this, piece, heartbeat).write()
                    : Piece<double>(*this, piece, heartbeat).write();
}

}  // namespace patchfeed
