#include "stitch/grid_stitcher.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/volume.h"
#include "kernels/converter.h"
#include "stitch/array_writer.h"
#include "stitch/stitch_checks.h"

namespace patchfeed {
namespace {

std::optional<Blend> blend_named(const std::string& name) {
  const std::vector<std::string> names{"crop", "average", "hann", "gaussian"};
  if (name.empty()) return std::nullopt;
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail(ErrorCode::kUsage, "blend: '{}' is unknown; use one of {}", name, list_text(names));
  return static_cast<Blend>(found - names.begin());
}

[[noreturn]] void fail_finished(int64_t subject) {
  fail(ErrorCode::kUsage,
       "subject number {} is finished, or not this rank's; add each of the loader's batches once, and make a new "
       "Stitcher for each epoch",
       subject);
}

// What the ranks of one run have in common.
std::string run_of(const StitchPlan& plan, const StitchOptions& options) {
  Digest digest =
      Digest().add(options.run.empty() ? launch_id(plan.world) : options.run).add(plan.world).add(plan.views);
  for (const Coords& sizes : {plan.shape, plan.window, plan.overlap, plan.region.start, plan.region.size}) {
    digest.add(shape_text(sizes));
  }
  return digest.add(options.blend).add(options.reduce).add(options.dtype).add(options.overwrite ? 1 : 0).hex();
}

}  // namespace

GridStitcher::GridStitcher(const std::vector<std::string>& plans, std::string out, const StitchOptions& options)
    : out_(std::move(out)),
      blend_(blend_named(options.blend)),
      dtype_(dtype_named(options.dtype)),
      argmax_(options.reduce == "argmax"),
      overwrite_(options.overwrite),
      memory_(parse_bytes(options.memory, "memory")),
      written_(plans.size()) {
  if (plans.empty())
    fail(ErrorCode::kUsage, "a Stitcher needs windows that cover the volumes; use sampler: {{kind: grid}}");
  if (!argmax_ && !options.reduce.empty())
    fail(ErrorCode::kUsage, "reduce: '{}' is unknown; use argmax, or leave it out", options.reduce);
  if (!dtype_ && !options.dtype.empty())
    fail(ErrorCode::kUsage, "dtype: '{}' is unknown; use one such as uint8 or float32", options.dtype);
  if (plans.size() > 1 && ArrayName::parse(out_).file.find("{id}") == std::string::npos) {
    fail(ErrorCode::kUsage, "{}: there are {} subjects; put {{id}} in the file's name", out_, plans.size());
  }
  if (dtype_ == DType::kBFloat16) fail(ErrorCode::kUsage, "dtype: no file format has bfloat16; choose float32");
  if (argmax_ && dtype_ && kind_of(*dtype_) == 'f') {
    fail(ErrorCode::kUsage, "dtype: {} does not suit classes; choose an integer", options.dtype);
  }
  for (const std::string& text : plans) check_stream(plans_.emplace_back(plan_from_json(text)));
  check_spares_sources(plans_, out_);
  for (const StitchPlan& plan : plans_) {
    if (!plan.owned.empty()) check_output(plan);
  }
  join_shared_outputs(options);
}

void GridStitcher::check_output(const StitchPlan& plan) const {
  const OutputSpec output{name_for(plan), plan.grid.source_shape, dtype_.value_or(DType::kUInt8)};
  check_output_name(output.name, plan.is_shared());
  if (!plan.is_shared()) check_free(output.file(), overwrite_);
  check_writable(output);
}

void GridStitcher::join_shared_outputs(const StitchOptions& options) {
  for (size_t subject = 0; subject < plans_.size(); ++subject) {
    const StitchPlan& plan = plans_[subject];
    if (!plan.is_shared()) continue;
    const SharedZarr::Slab slab{plan.owned.start[0], plan.owned.size[0], plan.region.size[0]};
    shared_.try_emplace(subject, name_for(plan), run_of(plan, options), slab, overwrite_);
  }
}

std::string GridStitcher::name_for(const StitchPlan& plan) const { return with_id(out_, plan.id); }

void GridStitcher::settle(const Prediction& prediction, int64_t rows) {
  const int64_t channels = channels_in(prediction.shape, rows, plans_[0].window);
  if (settled_) {
    const CanvasSpec& first = settled_->canvas;
    if (first.prediction == prediction.dtype && first.channels == channels) return;
    fail(ErrorCode::kUsage, "this prediction has {} channels of {}, but the first had {} of {}; keep them the same",
         channels, name_of(prediction.dtype), first.channels, name_of(first.prediction));
  }
  if (argmax_ && channels == 1)
    fail(ErrorCode::kUsage, "reduce: argmax of one channel is always 0; give a channel for each class");
  // Whole numbers are probably labels, whose mean would be another label.
  const bool whole = kind_of(prediction.dtype) != 'f';
  DType dtype = stored_dtype(out_, prediction.dtype);
  if (argmax_) dtype = channels <= 256 ? DType::kUInt8 : DType::kInt32;
  dtype = dtype_.value_or(dtype);
  if (argmax_ && !can_hold(dtype, static_cast<double>(channels - 1))) {
    fail(ErrorCode::kUsage, "dtype: {} does not suit {} classes; choose an integer that holds them", name_of(dtype),
         channels);
  }
  const Blend blend = blend_.value_or(whole ? Blend::kCrop : Blend::kGaussian);
  settled_ = {{prediction.dtype, channels, blend, whole && blend == Blend::kCrop && !argmax_}, dtype};
}

Canvas& GridStitcher::canvas_of(size_t subject) {
  // One budget for all: only the subject at hand keeps tiles in memory.
  for (auto& [other, canvas] : open_) {
    if (other != subject) canvas.release_memory();
  }
  const StitchPlan& plan = plans_[subject];
  return open_.try_emplace(subject, plan, settled_->canvas, memory_, ArrayName::parse(name_for(plan)).file)
      .first->second;
}

void GridStitcher::write(size_t subject, Heartbeat heartbeat) {
  const auto shared = shared_.find(subject);
  const RenderSpec spec{name_for(plans_[subject]), argmax_, settled_->output, overwrite_,
                        shared == shared_.end() ? nullptr : &shared->second};
  render(canvas_of(subject), plans_[subject], spec, heartbeat);
  open_.erase(subject);
  written_[subject] = true;
}

void GridStitcher::check_rows(const Rows& rows) const {
  const StitchPlan& plan = plans_[0];
  const size_t count = rows.subject.size();
  if (rows.valid.size() != count || rows.center.size() != count * plan.window.rank()) {
    fail(ErrorCode::kUsage, "the batch's subject, center and valid do not agree; pass it as the loader gave it");
  }
  if ((plan.tells_axes && rows.window_axes.size() != rows.center.size()) ||
      (plan.views > 1 && rows.index.size() != count)) {
    fail(ErrorCode::kUsage,
         "the batch lacks window_axes or index, by which flips and turns are undone; pass it as the loader gave it");
  }
  for (size_t row = 0; row < count; ++row) {
    const auto subject = static_cast<size_t>(rows.subject[row]);
    if (rows.valid[row] && (subject >= plans_.size() || plans_[subject].owned.empty() || written_[subject])) {
      fail_finished(rows.subject[row]);
    }
  }
}

void GridStitcher::add(const Rows& rows, const Prediction& prediction, Heartbeat heartbeat) {
  check_rows(rows);
  settle(prediction, std::ssize(rows.subject));
  const Coords& size = plans_[0].window;
  const auto rank = static_cast<size_t>(size.rank());
  const int64_t channels = settled_->canvas.channels;
  const auto window_of = [&](size_t row) {
    const auto* values = static_cast<const std::byte*>(prediction.data);
    return PredictedWindow(
        values + row * channels * size.product() * size_of(prediction.dtype), prediction.dtype, channels,
        Coords(rows.center.subspan(row * rank, rank)), size,
        plans_[0].tells_axes ? rows.window_axes.subspan(row * rank, rank) : std::span<const int64_t>());
  };
  for (size_t row = 0; row < rows.subject.size(); ++row) {
    if (!rows.valid[row] || !window_of(row).has_nan(plans_[rows.subject[row]].owned)) continue;
    fail(ErrorCode::kData,
         "subject {}: the prediction for the window at {} holds NaN; look for NaN in the model's input and weights, or "
         "for an overflow in float16",
         plans_[rows.subject[row]].id, shape_text(Coords(rows.center.subspan(row * rank, rank))));
  }
  for (size_t row = 0; row < rows.subject.size(); ++row) {
    if (!rows.valid[row]) continue;
    const auto subject = static_cast<size_t>(rows.subject[row]);
    if (written_[subject]) fail_finished(rows.subject[row]);
    const int64_t views = plans_[subject].views;
    Canvas& canvas = canvas_of(subject);
    canvas.add(window_of(row), views > 1 ? std::max<int64_t>(rows.index[row], 0) % views : 0);
    if (canvas.added() == plans_[subject].windows) write(subject, heartbeat);
  }
}

// For a subject whose mask left it no windows, or whose writing failed before.
void GridStitcher::write_if_covered(size_t subject, Heartbeat heartbeat) {
  const int64_t windows = plans_[subject].windows;
  if (written_[subject] || (open_.contains(subject) ? open_.at(subject).added() : 0) < windows) return;
  // An empty slab needs no chunks, and another rank knows the channels and dtype.
  if (windows == 0 && shared_.contains(subject)) written_[subject] = shared_.at(subject).finish();
  if (!written_[subject] && settled_) write(subject, heartbeat);
}

std::vector<std::string> GridStitcher::finish(Heartbeat heartbeat) {
  std::vector<std::string> uncovered;
  std::vector<std::string> empty;
  std::vector<std::string> names;
  // A rank whose masks are empty sees no prediction; under argmax its output is known all the same.
  if (!settled_ && argmax_ && std::ranges::all_of(plans_, [](const StitchPlan& plan) { return plan.windows == 0; })) {
    settled_ = {CanvasSpec(), dtype_.value_or(DType::kUInt8)};
  }
  for (size_t subject = 0; subject < plans_.size(); ++subject) {
    const StitchPlan& plan = plans_[subject];
    if (plan.owned.empty()) continue;
    const int64_t added = open_.contains(subject) ? open_.at(subject).added() : 0;
    write_if_covered(subject, heartbeat);
    if (written_[subject]) {
      names.push_back(name_for(plan));
    } else if (added < plan.windows) {
      uncovered.push_back(fmt::format("{} ({} of {} windows)", plan.id, added, plan.windows));
    } else {
      empty.push_back(plan.id);
    }
  }
  if (!uncovered.empty()) {
    fail(ErrorCode::kUsage, "voxels are uncovered in {}, which are not written; add every batch of the epoch",
         list_text(uncovered, 8));
  }
  if (!empty.empty()) {
    fail(ErrorCode::kData,
         "the mask leaves this rank no window at all, so it has no channels or dtype to write zeros for {}; use fewer "
         "ranks, or exclude empty subjects",
         list_text(empty, 8));
  }
  return names;
}

}  // namespace patchfeed
