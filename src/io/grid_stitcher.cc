#include "io/grid_stitcher.h"

#include <filesystem>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "formats/volume.h"
#include "io/array_writer.h"
#include "transform/converter.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

std::optional<Blend> blend_named(const std::string& name) {
  const std::vector<std::string> names{"crop", "average", "hann", "gaussian"};
  if (name.empty()) return std::nullopt;
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail(ErrorCode::kUsage, "blend: '{}' is unknown; use one of {}", name, list_text(names));
  return static_cast<Blend>(found - names.begin());
}

// The channels of a prediction of [rows, channels, *window], in which axes of length 1 may be left out.
int64_t channels_in(const std::vector<int64_t>& shape, int64_t rows, const Coords& window) {
  const auto is_long = [](int64_t length) { return length != 1; };
  std::vector<int64_t> expected;
  std::copy_if(window.begin(), window.end(), std::back_inserter(expected), is_long);
  std::vector<int64_t> given;
  if (!shape.empty()) std::copy_if(shape.begin() + 1, shape.end(), std::back_inserter(given), is_long);
  const int64_t channels = given.size() > expected.size() ? given.front() : 1;
  if (channels > 1) expected.insert(expected.begin(), channels);
  if (shape.empty() || shape[0] != rows || given != expected) {
    fail(ErrorCode::kUsage, "a prediction of shape {} does not fit {} windows of {}; give [rows, channels, *window]",
         shape_text(Coords(std::span(shape).first(std::min<size_t>(shape.size(), kMaxRank)))), rows,
         shape_text(window));
  }
  return channels;
}

fs::path real_path(const std::string& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path), ignored);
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
  std::set<fs::path> sources;
  std::set<std::string> marks;  // for where the daemon sees the data under other paths
  for (const std::string& text : plans) {
    const StitchPlan& plan = plans_.emplace_back(plan_from_json(text));
    for (const std::string& file : plan.source_files) sources.insert(real_path(file));
    marks.insert(plan.source_marks.begin(), plan.source_marks.end());
  }
  marks.erase("");
  // Refused now, before any inference is spent.
  for (const StitchPlan& plan : plans_) {
    if (plan.owned.empty()) continue;
    const fs::path path = real_path(ArrayName::parse(name_for(plan)).file);
    for (fs::path part = path; part.has_relative_path(); part = part.parent_path()) {
      if (sources.contains(part) || marks.contains(file_mark(part))) {
        fail(ErrorCode::kUsage, "{}: is source data; choose another name", part.string());
      }
    }
    if (const auto inner = sources.upper_bound(path);
        inner != sources.end() && inner->string().starts_with((path / "").string())) {
      fail(ErrorCode::kUsage, "{}: holds the source data {}; choose another name", path.string(), inner->string());
    }
    check_output(plan);
  }
}

void GridStitcher::check_output(const StitchPlan& plan) const {
  if (plan.rows_split) {
    fail(ErrorCode::kUsage,
         "each rank has only some of a subject's windows; set sampler.shard to subject or block, "
         "or stitch on one rank, with rank 0 and world 1");
  }
  check_output_name(name_for(plan), is_shared(plan));
  is_shared(plan) ? check_shareable(plan) : check_free(ArrayName::parse(name_for(plan)).file, overwrite_);
}

std::string GridStitcher::name_for(const StitchPlan& plan) const { return with_id(out_, plan.id); }

void GridStitcher::settle(const Prediction& prediction, int64_t rows) {
  const int64_t channels = channels_in(prediction.shape, rows, plans_[0].window);
  if (settled_ && (settled_->prediction != prediction.dtype || settled_->render.channels != channels)) {
    fail(ErrorCode::kUsage, "this prediction has {} channels of {}, but the first had {} of {}; keep them the same",
         channels, name_of(prediction.dtype), settled_->render.channels, name_of(settled_->prediction));
  }
  if (settled_) return;
  if (argmax_ && channels == 1)
    fail(ErrorCode::kUsage, "reduce: argmax of one channel is always 0; give a channel for each class");
  // Whole numbers are probably labels, whose mean would be another label.
  const bool whole = kind_of(prediction.dtype) != 'f';
  DType dtype = stored_dtype(out_, prediction.dtype);
  if (argmax_) dtype = channels <= 256 ? DType::kUInt8 : DType::kInt32;
  dtype = dtype_.value_or(dtype);
  if (argmax_ && (kind_of(dtype) == 'f' || !can_hold(dtype, static_cast<double>(channels - 1)))) {
    fail(ErrorCode::kUsage, "dtype: {} does not suit {} classes; choose an integer that holds them", name_of(dtype),
         channels);
  }
  settled_ = {prediction.dtype,
              blend_.value_or(whole ? Blend::kCrop : Blend::kGaussian),
              {"", channels, argmax_, whole, dtype, overwrite_}};
}

Canvas& GridStitcher::canvas_of(size_t subject) {
  // One budget for all: only the subject at hand keeps tiles in memory.
  for (auto& [other, canvas] : open_) {
    if (other != subject) canvas.release_memory();
  }
  const StitchPlan& plan = plans_[subject];
  return open_
      .try_emplace(subject, plan, settled_->blend, settled_->prediction, settled_->render.channels, memory_,
                   ArrayName::parse(name_for(plan)).file)
      .first->second;
}

void GridStitcher::write(size_t subject, Heartbeat heartbeat) {
  RenderSpec spec = settled_->render;
  spec.name = name_for(plans_[subject]);
  render(canvas_of(subject), plans_[subject], spec, heartbeat);
  open_.erase(subject);
  written_[subject] = true;
}

void GridStitcher::add(const Rows& rows, const Prediction& prediction, Heartbeat heartbeat) {
  const size_t count = rows.subject.size();
  const Coords& window = plans_[0].window;
  if (rows.valid.size() != count || rows.center.size() != count * window.rank()) {
    fail(ErrorCode::kUsage, "the batch's subject, center and valid do not agree; pass it as the loader gave it");
  }
  settle(prediction, std::ssize(rows.subject));
  const int64_t row_bytes = settled_->render.channels * window.product() * size_of(prediction.dtype);
  for (size_t row = 0; row < count; ++row) {
    if (!rows.valid[row]) continue;
    const auto subject = static_cast<size_t>(rows.subject[row]);
    if (subject >= plans_.size() || plans_[subject].owned.empty() || written_[subject]) {
      fail(ErrorCode::kUsage,
           "subject number {} is finished, or not this rank's; add each of the loader's batches once, "
           "and make a new Stitcher for each epoch",
           rows.subject[row]);
    }
    Canvas& canvas = canvas_of(subject);
    canvas.add(Coords(rows.center.subspan(row * window.rank(), window.rank())),
               static_cast<const std::byte*>(prediction.data) + row * row_bytes);
    if (canvas.added() == plans_[subject].windows) write(subject, heartbeat);
  }
}

std::vector<std::string> GridStitcher::finish(Heartbeat heartbeat) {
  std::vector<std::string> uncovered;
  std::vector<std::string> empty;
  std::vector<std::string> names;
  // A rank whose masks are empty sees no prediction; under argmax its output is known all the same.
  if (!settled_ && argmax_ && std::ranges::all_of(plans_, [](const StitchPlan& plan) { return plan.windows == 0; })) {
    settled_ = {DType::kFloat32, Blend::kCrop, {"", 1, true, true, dtype_.value_or(DType::kUInt8), overwrite_}};
  }
  for (size_t subject = 0; subject < plans_.size(); ++subject) {
    const StitchPlan& plan = plans_[subject];
    if (plan.owned.empty()) continue;
    const int64_t added = open_.contains(subject) ? open_.at(subject).added() : 0;
    // Complete but unwritten: its mask left it no windows, or writing failed before.
    if (!written_[subject] && added == plan.windows && settled_) write(subject, heartbeat);
    if (written_[subject]) {
      names.push_back(name_for(plan));
    } else if (added < plan.windows) {
      uncovered.push_back(fmt::format("{} ({} of {} windows)", plan.id, added, plan.windows));
    } else if (!is_shared(plan) || overwrite_) {
      empty.push_back(plan.id);
    }
  }
  if (!uncovered.empty()) {
    fail(ErrorCode::kUsage,
         "voxels are uncovered in {}, which are not written; add every batch of the epoch, and do not use last_batch: "
         "drop",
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
