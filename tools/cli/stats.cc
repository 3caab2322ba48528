#include <filesystem>

#include "base/error.h"
#include "catalog/problem.h"
#include "local.h"
#include "recipe/dataset_statistics.h"
#include "recipe/statistics_file.h"
#include "terminal.h"

namespace patchfeed::cli {
namespace {

namespace fs = std::filesystem;

using Over = NormalizeSpec::Over;

// What the field does to a channel. One that reads a file does what that says, or before it is written, what it states
// itself. Sets `is_listed` if each channel has a recipe of its own.
NormalizeSpec own_recipe(Storage& storage, const FieldSpec& field, const std::string& source, size_t channel,
                         bool& is_listed) {
  NormalizeSpec own = field.normalize.value_or(NormalizeSpec{.over = Over::kDataset});
  is_listed = !own.channels.empty();
  if (is_listed) own = field.normalize->channels.at(channel);
  if (own.file.empty()) return own;
  NormalizeSpec recipe{own.kind, Over::kDataset, own.mask, own.percentiles};
  // Its faults are no reason to refuse, since their remedy is this command.
  attempt(
      {}, [](const Problem&) {},
      [&] {
        own.percentiles.reset();
        const FieldStatistics entry = read_statistics(storage, own.file, field.name, source);
        const NormalizeSpec saved = follow(own, entry.of_channel(channel), field.name);
        is_listed |= !entry.by_channel.empty();
        const auto percentiles = recipe.percentiles ? recipe.percentiles : saved.percentiles;
        recipe = saved;
        recipe.percentiles = percentiles;
      });
  return recipe;
}

// Flags that depart from the field's own recipe ask for one over the dataset.
NormalizeSpec recipe_for(NormalizeSpec recipe, const FieldSpec& field, const SourceSpec& source,
                         const StatsFlags& flags) {
  const std::string mask = flags.mask.empty() || source.is_companion ? recipe.mask : flags.mask;
  const bool is_fixed = recipe.over == Over::kFixed;
  if ((!flags.kind.empty() && (flags.kind != recipe.kind || is_fixed)) || mask != recipe.mask) {
    const std::string own_kind = is_fixed ? "" : recipe.kind;
    recipe = {.kind = flags.kind.empty() ? own_kind : flags.kind,
              .over = Over::kDataset,
              .mask = mask,
              .percentiles = recipe.percentiles,
              .measured = recipe.measured};
  }
  if (recipe.kind.empty()) recipe.kind = "zscore";
  if (!recipe.percentiles) recipe.percentiles = NormalizeSpec::kUsualPercentiles;
  if (recipe.kind == "ct" && recipe.mask.empty() && recipe.over != Over::kFixed) {
    fail(ErrorCode::kUsage, "fields.{}: ct measures the labels' foreground; name their source with --mask", field.name);
  }
  return recipe;
}

FieldStatistics measure_field(Storage& storage, const MeasuredSubjects& subjects, const FieldSpec& field,
                              const SourceSpec& source, const StatsFlags& flags, Reporter& reporter) {
  bool is_listed = false;
  const auto measure = [&](size_t channel) {
    const NormalizeSpec recipe =
        recipe_for(own_recipe(storage, field, source.name, channel, is_listed), field, source, flags);
    const std::string& measured = recipe.measured.empty() ? source.name : recipe.measured;
    return FieldStatistics{
        source.name, recipe,
        measure_dataset(storage, subjects.catalog(), {field.name, measured, recipe.mask, recipe.percentiles},
                        subjects.threads(), reporter)};
  };
  FieldStatistics first = measure(0);
  if (!is_listed) return first;
  const size_t listed = field.normalize->channels.size();
  if (listed > 0 && listed != first.channels.size()) {
    fail(ErrorCode::kSpec,
         "fields.{}.normalize: lists {} for {} channels; give one for each, or one for all with no list", field.name,
         listed, first.channels.size());
  }
  FieldStatistics all{.source = source.name, .by_channel = {first}};
  while (all.by_channel.size() < first.channels.size()) all.by_channel.push_back(measure(all.by_channel.size()));
  return all;
}

}  // namespace

void stats(const StatsFlags& flags) {
  // Any other file of that name could be the user's data.
  if (std::error_code absent;
      fs::exists(fs::symlink_status(flags.out, absent)) && !is_statistics_text(head_of(flags.out).value_or(""))) {
    fail(ErrorCode::kData, "{}: exists and is not from an earlier stats; choose another --out", flags.out);
  }
  const JobSpec job = read_job(flags.spec, flags.part);
  const CatalogSpec& measured = job.training ? *job.training : job.catalog;
  const auto mask = std::ranges::find(measured.sources, flags.mask, &SourceSpec::name);
  if (!flags.mask.empty() && (mask == measured.sources.end() || mask->is_companion)) {
    fail(ErrorCode::kUsage, "--mask: the spec has no source '{}' on the subjects' grid; name one", flags.mask);
  }
  Storage storage(storage_options(flags.cache, flags.roots));
  const Budget::Share program = reserve_program(storage.budget);

  std::map<std::string, FieldStatistics> by_field;
  {
    TerminalReporter reporter;
    const MeasuredSubjects subjects(storage, measured, reading_threads(), reporter);
    const std::vector<SourceSpec>& sources = subjects.catalog().spec().sources;
    for (const FieldSpec& field : job.fields) {
      const SourceSpec& source = job.catalog.sources[field.source];
      const auto settled = std::ranges::find(sources, source.name, &SourceSpec::name);
      if ((settled == sources.end() ? source : *settled).is_label) continue;
      by_field[field.name] = measure_field(storage, subjects, field, source, flags, reporter);
    }
  }
  if (by_field.empty()) fail(ErrorCode::kSpec, "{}: has no field of an image to measure; add one", flags.spec);

  const std::string text = statistics_text(by_field);
  if (!flags.out.empty()) write_file(flags.out, text);
  if (flags.out.empty() || flags.json) fmt::print("{}", text);
}

}  // namespace patchfeed::cli
