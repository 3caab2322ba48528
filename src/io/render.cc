#include "io/render.h"

#include <cmath>

#include "core/error.h"
#include "io/array_writer.h"
#include "io/source_grid.h"
#include "transform/converter.h"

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

Coords with_channel(int64_t channel, const Coords& spatial, bool has_channels) {
  Coords all;
  if (has_channels) all.push_back(channel);
  for (const int64_t value : spatial) all.push_back(value);
  return all;
}

// The first of equal maxima, or the first NaN, as in NumPy.
std::vector<double> argmax(SourceBox& source, Canvas& canvas, int64_t channels, Heartbeat heartbeat) {
  std::vector<double> best = source.sample(canvas, 0);
  std::vector<double> classes(best.size());
  for (int64_t channel = 1; channel < channels; ++channel) {
    const std::vector<double>& values = source.sample(canvas, channel);
    for (size_t i = 0; i < best.size(); ++i) {
      if (values[i] <= best[i] || std::isnan(best[i])) continue;
      best[i] = values[i];
      classes[i] = static_cast<double>(channel);
    }
    heartbeat();
  }
  return classes;
}

}  // namespace

void check_shareable(const StitchPlan& plan) {
  if (plan.grid.scale[0] == 1 && plan.grid.offset[0] == 0) return;
  fail(ErrorCode::kUsage,
       "subject {}: spacing or orientation changes its first axis, so ranks' slabs are not whole chunks of the "
       "source's grid; use shard: subject",
       plan.id);
}

void render(Canvas& canvas, const StitchPlan& plan, const RenderSpec& spec, Heartbeat heartbeat) {
  const bool has_channels = spec.channels > 1 && !spec.argmax;
  const Coords chunk = chunk_for(plan);
  const std::unique_ptr<ArrayWriter> writer =
      open_writer({spec.name, with_channel(spec.channels, plan.grid.source_shape, has_channels), spec.dtype,
                   has_channels, with_channel(1, chunk, has_channels), plan.geometry, spec.overwrite, is_shared(plan)});
  const Converter converter({DType::kFloat64}, spec.dtype, false);
  const int64_t element_size = size_of(spec.dtype);
  Coords step = chunk;
  step[step.rank() - 1] *= kChunksInBox;
  std::vector<std::byte> elements(step.product() * element_size);

  for_each_tile(box_to_write(plan), step, [&](const Box& box) {
    SourceBox source(plan, box, spec.nearest);
    const auto write = [&](int64_t channel, const std::vector<double>& values) {
      (void)converter.copy(source.view_of(values), {elements.data(), box, c_strides(box.size, element_size)});
      const Box target{with_channel(channel, box.start, has_channels), with_channel(1, box.size, has_channels)};
      writer->write({elements.data(), target, c_strides(target.size, element_size)});
      heartbeat();
    };
    if (spec.argmax) return write(0, argmax(source, canvas, spec.channels, heartbeat));
    for (int64_t channel = 0; channel < spec.channels; ++channel) write(channel, source.sample(canvas, channel));
  });
  writer->finish();
}

}  // namespace patchfeed
