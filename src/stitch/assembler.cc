#include "stitch/assembler.h"

#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"
#include "base/url.h"
#include "formats/volume.h"
#include "formats/zarr/writer/zarr_folder.h"
#include "kernels/converter.h"
#include "stitch/launch.h"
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

ZarrRun::Terms terms_of(const StitchPlan& plan, const StitchOptions& options) {
  Digest settings = Digest().add(options.run).add(plan.is_shared() ? plan.world : 1).add(plan.views);
  for (const Coords& sizes : {plan.shape, plan.window, plan.overlap, plan.region.start, plan.region.size}) {
    settings.add(shape_text(sizes));
  }
  for (int axis = 0; axis < plan.shape.rank(); ++axis) {
    settings.add(fmt::format("{} {} {}", plan.grid.source_axis[axis], plan.grid.scale[axis], plan.grid.offset[axis]));
  }
  settings.add(options.blend).add(options.reduce).add(options.dtype);
  const Digest launch = Digest().add(options.run.empty() ? launch_id(plan.world) : "").add(options.overwrite ? 1 : 0);
  return {.settings = settings.hex(),
          .launch = launch.hex(),
          .part = shape_text(plan.owned.start),
          .voxels = plan.owned.size.product(),
          .all_voxels = plan.region.size.product(),
          .overwrite = options.overwrite,
          .resume = options.resume};
}

SweepProgress progress_of(const ZarrRun* run) { return SweepProgress::parse(run != nullptr ? run->progress() : ""); }

// A bucket has no room for a temporary file. /tmp is often in memory, which is what the file is there to spare.
std::string scratch_path_for(const std::string& name) {
  if (!is_url(name)) return ArrayName::parse(name).file;
  const std::string folder = environment("TMPDIR");
  return (folder.empty() ? "/var/tmp" : folder) + "/patchfeed-stitch";
}

}  // namespace

Assembler::Assembler(const std::vector<std::string>& plans, std::string out, const StitchOptions& options)
    : out_(std::move(out)),
      blend_(blend_named(options.blend)),
      dtype_(dtype_named(options.dtype)),
      argmax_(options.reduce == "argmax"),
      options_(options),
      memory_{parse_bytes(options.memory, "memory")},
      states_(plans.size()),
      resumed_(plans.size(), SweepProgress()) {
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
  if (options.resume && options.overwrite) {
    fail(ErrorCode::kUsage, "resume keeps the outputs that are there, and overwrite replaces them; set only one");
  }
  for (const std::string& text : plans) check_stream(plans_.emplace_back(plan_from_json(text)));
  check_spares_sources(plans_, out_);
  for (size_t subject = 0; subject < plans_.size(); ++subject) {
    if (!plans_[subject].owned.empty()) check_output(subject);
  }
  join_runs();
}

Assembler::Open::Open(const StitchPlan& plan, const CanvasSpec& spec, TileMemory& memory, const RenderSpec& output,
                      Heartbeat heartbeat)
    : canvas(plan, spec, memory, scratch_path_for(output.name)),
      renderer(canvas, plan, output, heartbeat),
      sweep(plan, renderer.written(), renderer.piece(), canvas.tile(), progress_of(output.run)) {}

void Assembler::check_output(size_t subject) {
  const StitchPlan& plan = plans_[subject];
  const std::string name = name_for(plan);
  const bool is_zarr = output_format(name).is_folder;
  if (plan.is_shared() && !is_zarr) {
    fail(ErrorCode::kUsage, "{}: under shard: block several ranks write one array; name a .zarr, or use shard: subject",
         name);
  }
  const WriterSpec output{.name = name,
                          .shape = plan.grid.source_shape,
                          .dtype = dtype_.value_or(stored_dtype(name, DType::kUInt8)),
                          .geometry = plan.geometry};
  if (!plan.is_shared() && !options_.resume) check_free(output.file(), options_.overwrite);
  check_writable(output);
  const auto holds_place = output_format(name).holds_place;
  if (warning_.empty() && holds_place != nullptr && !plan.is_placeholder && !holds_place(plan.geometry)) {
    warning_ = fmt::format("{}: its format cannot say in full where subject {} lies; .zarr and .h5 can", name, plan.id);
  }
  if (!options_.resume || !is_taken(output.file())) return;
  const ZarrFolder folder(name);
  // A run that has replaced nothing yet, or has all but ended, has its ledger in a complete array.
  if (!is_zarr || (folder.is_complete() && std::ranges::count(folder.names(), kLedgerFolder) == 0)) {
    states_[subject] = State::kWrittenBefore;
    resumed_[subject].reset();
  }
}

// Ranks join at once, so that a run that they cannot join costs no inference. Others do when their subject begins.
void Assembler::join_runs() {
  int64_t samples = 0;
  int64_t skipped = 0;
  for (size_t subject = 0; subject < plans_.size(); ++subject) {
    const StitchPlan& plan = plans_[subject];
    if (plan.owned.empty()) continue;
    const bool is_written = states_[subject] == State::kWrittenBefore;
    if (!is_written && (plan.is_shared() || (options_.resume && is_taken(name_for(plan))))) {
      const SweepProgress progress = progress_of(&run_of(subject));
      if (progress.next > 0 && progress.samples != plan.windows)
        fail_other_run(name_for(plan), terms_of(plan, options_));
      resumed_[subject] = progress;
    }
    if (skipped == samples) skipped += claimed(subject);
    samples += plan.windows;
  }
  first_step_ = std::max<int64_t>(0, std::min(skipped, samples - 1)) / plans_[0].batch;
}

ZarrRun& Assembler::run_of(size_t subject) {
  if (!runs_.contains(subject))
    runs_[subject] = join_zarr_run(name_for(plans_[subject]), terms_of(plans_[subject], options_));
  return *runs_[subject];
}

// The samples that need not come any more.
int64_t Assembler::claimed(size_t subject) const {
  if (states_[subject] != State::kUnwritten) return plans_[subject].windows;
  if (open_.contains(subject)) return open_.at(subject).sweep.tally().claimed();
  return runs_.contains(subject) ? progress_of(runs_.at(subject).get()).skipped : 0;
}

std::string Assembler::name_for(const StitchPlan& plan) const { return with_id(out_, plan.id); }

int64_t Assembler::settle(const Prediction& prediction, int64_t rows) {
  const int64_t channels = channels_in(prediction.shape, rows, plans_[0].window);
  if (settled_) {
    const CanvasSpec& first = settled_->canvas;
    if (first.prediction == prediction.dtype && first.channels == channels) return channels;
    fail(ErrorCode::kUsage, "this prediction has {} channels of {}, but the first had {} of {}; keep them the same",
         channels, name_of(prediction.dtype), first.channels, name_of(first.prediction));
  }
  if (argmax_ && channels == 1)
    fail(ErrorCode::kUsage, "reduce: argmax of one channel is always 0; give a channel for each class");
  // Whole numbers are probably labels, whose mean would be another label.
  const bool whole = kind_of(prediction.dtype) != 'f';
  const DType natural = !argmax_ ? prediction.dtype : channels <= 256 ? DType::kUInt8 : DType::kInt32;
  const DType dtype = dtype_.value_or(stored_dtype(out_, natural));
  if (argmax_ && !can_hold(dtype, static_cast<double>(channels - 1))) {
    fail(ErrorCode::kUsage, "dtype: {} does not suit {} classes; choose an integer that holds them", name_of(dtype),
         channels);
  }
  const Blend blend = blend_.value_or(whole ? Blend::kCrop : Blend::kGaussian);
  settled_ = {{prediction.dtype, channels, blend, whole && blend == Blend::kCrop && !argmax_}, dtype};
  return channels;
}

Assembler::Open& Assembler::opened(size_t subject, Heartbeat heartbeat) {
  // One budget for all: only the subject at hand keeps tiles in memory.
  for (auto& [other, open] : open_) {
    if (other != subject) open.canvas.release_memory();
  }
  if (open_.contains(subject)) return open_.at(subject);
  const StitchPlan& plan = plans_[subject];
  RenderSpec output{name_for(plan), argmax_, settled_->output, options_.overwrite};
  if (plan.is_shared() || is_url(output.name) || (options_.resume && output_format(output.name).is_folder)) {
    if (!plan.is_shared()) check_writable({.name = output.name, .dtype = output.dtype, .geometry = plan.geometry});
    output.run = &run_of(subject);
  }
  return open_.try_emplace(subject, plan, settled_->canvas, memory_, output, heartbeat).first->second;
}

void Assembler::advance(size_t subject, Heartbeat heartbeat) {
  Open& open = opened(subject, heartbeat);
  open.has_unsaved_pieces |= open.sweep.advance([&](const Box& piece) { open.renderer.write(piece, heartbeat); },
                                                [&](const Coords& tile) { open.canvas.discard(tile); });
  if (!open.sweep.tally().is_full()) return;
  if (runs_.contains(subject)) run_of(subject).save_progress(open.sweep.progress().to_text());
  open.renderer.finish();
  open_.erase(subject);
  runs_.erase(subject);
  states_[subject] = State::kWritten;
}

void Assembler::add(size_t subject, const PredictedWindow& window, int64_t index, Heartbeat heartbeat) {
  if (failures_.contains(subject)) std::rethrow_exception(failures_[subject]);
  try {
    Open& open = opened(subject, heartbeat);
    const std::optional<Coords> number = open.sweep.tally().claim(window.box(), index);
    if (!number) return;
    open.canvas.add(window, *number, [&](const Coords& tile) { return open.sweep.next_use(tile, *number); });
  } catch (...) {
    failures_[subject] = std::current_exception();
    open_.erase(subject);
    throw;
  }
  advance(subject, heartbeat);
}

void Assembler::save_progress() {
  for (auto& [subject, open] : open_) {
    if (open.has_unsaved_pieces && runs_.contains(subject))
      run_of(subject).save_progress(open.sweep.progress().to_text());
    open.has_unsaved_pieces = false;
  }
}

void Assembler::abandon() {
  open_.clear();
  failures_.clear();
  memory_.spare.clear();
}

// For a subject whose mask left it no windows, whose windows an earlier attempt had, or whose writing failed before.
void Assembler::write_if_covered(size_t subject, Heartbeat heartbeat) {
  const StitchPlan& plan = plans_[subject];
  if (states_[subject] != State::kUnwritten || claimed(subject) < plan.windows) return;
  // Such a part needs no more chunks, and whoever described the array knew the channels and dtype.
  const bool needs_no_chunks =
      runs_.contains(subject) && !open_.contains(subject) && (plan.windows > 0 || !run_of(subject).has_old_chunks());
  if (needs_no_chunks && run_of(subject).finish()) {
    states_[subject] = State::kWritten;
  } else if (settled_) {
    advance(subject, heartbeat);
  }
}

std::vector<std::string> Assembler::finish(Heartbeat heartbeat) {
  std::vector<std::string> uncovered;
  std::vector<std::string> empty;
  std::vector<std::string> names;
  // A rank whose masks are empty sees no prediction; under argmax its output is known all the same.
  if (!settled_ && argmax_ && std::ranges::all_of(plans_, [](const StitchPlan& plan) { return plan.windows == 0; })) {
    settled_ = {CanvasSpec(), dtype_.value_or(stored_dtype(out_, DType::kUInt8))};
  }
  for (size_t subject = 0; subject < plans_.size(); ++subject) {
    const StitchPlan& plan = plans_[subject];
    if (plan.owned.empty() || failures_.contains(subject)) continue;
    write_if_covered(subject, heartbeat);
    const int64_t added = claimed(subject);
    if (states_[subject] != State::kUnwritten) {
      names.push_back(name_for(plan));
    } else if (added < plan.windows) {
      uncovered.push_back(fmt::format("{} ({} of {} windows)", plan.id, added, plan.windows));
    } else {
      empty.push_back(plan.id);
    }
  }
  memory_.spare.clear();
  if (!failures_.empty()) std::rethrow_exception(failures_.begin()->second);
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
