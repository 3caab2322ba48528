#include "stitch/render.h"

#include <bit>
#include <cmath>

#include "base/error.h"
#include "kernels/converter.h"
#include "stitch/array_writer.h"
#include "stitch/source_grid.h"

namespace patchfeed {
namespace {

constexpr int64_t kChunkElements = int64_t{1} << 18;
// Several chunks at once make longer rows, which unchunked formats write faster.
constexpr int64_t kChunksInBox = 4;

Coords chunk_for(const StitchPlan& plan) {
  Coords chunk = compact_tile(plan.grid.source_shape, kChunkElements);
  if (!plan.by_block) return chunk;
  // Slabs meet at multiples of the window.
  int64_t& depth = chunk[plan.grid.source_axis[0]];
  depth = std::min(plan.window[0], 2 * depth);
  while (plan.window[0] % depth != 0) --depth;
  return chunk;
}

// What this rank writes. The first and the last slab take in whatever lies outside the region.
Box box_to_write(const StitchPlan& plan) {
  Box box = Box::whole(plan.grid.source_shape);
  const int axis = plan.grid.source_axis[0];
  const int64_t end = plan.owned.end(0) == plan.region.end(0) ? box.size[axis] : plan.owned.end(0);
  box.start[axis] = plan.owned.start[0] == plan.region.start[0] ? 0 : plan.owned.start[0];
  box.size[axis] = end - box.start[axis];
  return box;
}

bool has_channels(const Canvas& canvas, const RenderSpec& spec) { return canvas.spec().channels > 1 && !spec.argmax; }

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

// Renders boxes of the source's grid in the output's dtype. Value is as for Canvas::read.
template <typename Value>
class Renderer {
 public:
  Renderer(Canvas& canvas, const StitchPlan& plan, const RenderSpec& spec, ArrayWriter& writer, Heartbeat heartbeat)
      : canvas_(canvas), plan_(plan), spec_(spec), writer_(writer), heartbeat_(heartbeat) {}

  void operator()(const Box& box) const {
    SourceBox<Value> source(plan_, box, kind_of(canvas_.spec().prediction) != 'f');
    if (spec_.argmax) return write(source, box, 0, argmax(source));
    for (int64_t channel = 0; channel < canvas_.spec().channels; ++channel) {
      write(source, box, channel, sample(source, channel));
    }
  }

 private:
  const std::vector<Value>& sample(SourceBox<Value>& source, int64_t channel) const {
    heartbeat_();
    const std::vector<Value>& values = source.sample(canvas_, channel);
    if (std::ranges::any_of(values, [](Value value) { return std::isnan(value); })) {
      fail(ErrorCode::kData, "subject {}: predictions of inf and -inf blend to NaN; run the model in a wider dtype",
           plan_.id);
    }
    return values;
  }

  // The first of equal maxima, as in NumPy.
  std::vector<Value> argmax(SourceBox<Value>& source) const {
    std::vector<Value> best = sample(source, 0);
    std::vector<Value> classes(best.size());
    for (int64_t channel = 1; channel < canvas_.spec().channels; ++channel) {
      const std::vector<Value>& values = sample(source, channel);
      for (size_t i = 0; i < best.size(); ++i) {
        if (values[i] <= best[i]) continue;
        best[i] = values[i];
        classes[i] = static_cast<Value>(channel);
      }
    }
    return classes;
  }

  void write(const SourceBox<Value>& source, const Box& box, int64_t channel, const std::vector<Value>& values) const {
    const bool exact = canvas_.spec().labels && spec_.dtype != DType::kBool;
    DType from = DType::kFloat64;
    std::vector<uint64_t> words;
    if constexpr (std::is_same_v<Value, long double>) {
      if (exact || kind_of(spec_.dtype) != 'f') from = canvas_.spec().prediction;
      words.resize(values.size());
      std::ranges::transform(values, words.begin(), [&](long double value) { return word_of(from, value); });
    }
    const View given = words.empty() ? source.view_of(values.data()) : source.view_of(words.data());
    const int64_t element_size = size_of(spec_.dtype);
    std::vector<std::byte> elements(values.size() * element_size);
    if (!Converter({from}, spec_.dtype, exact).copy(given, {elements.data(), box, c_strides(box.size, element_size)})) {
      fail(ErrorCode::kData, "subject {}: has a label that {} cannot hold exactly; widen dtype, or leave it out",
           plan_.id, name_of(spec_.dtype));
    }
    const bool channels = has_channels(canvas_, spec_);
    const Box target{with_channel(channel, box.start, channels), with_channel(1, box.size, channels)};
    writer_.write({elements.data(), target, c_strides(target.size, element_size)});
  }

  Canvas& canvas_;
  const StitchPlan& plan_;
  const RenderSpec& spec_;
  ArrayWriter& writer_;
  Heartbeat heartbeat_;
};

}  // namespace

void render(Canvas& canvas, const StitchPlan& plan, const RenderSpec& spec, Heartbeat heartbeat) {
  const bool channels = has_channels(canvas, spec);
  const Coords chunk = chunk_for(plan);
  const std::unique_ptr<ArrayWriter> writer =
      open_writer({spec.name, with_channel(canvas.spec().channels, plan.grid.source_shape, channels), spec.dtype,
                   channels, with_channel(1, chunk, channels), plan.geometry, spec.overwrite, spec.shared});
  Coords step = chunk;
  step[step.rank() - 1] *= kChunksInBox;
  if (canvas.is_wide()) {
    for_each_tile(box_to_write(plan), step, Renderer<long double>(canvas, plan, spec, *writer, heartbeat));
  } else {
    for_each_tile(box_to_write(plan), step, Renderer<double>(canvas, plan, spec, *writer, heartbeat));
  }
  writer->finish();
}

}  // namespace patchfeed
