#include <filesystem>

#include "core/error.h"
#include "local.h"
#include "pipeline/normalizer.h"
#include "pipeline/statistics_file.h"
#include "terminal.h"

namespace patchfeed::cli {
namespace {

namespace fs = std::filesystem;

// The flags come before the field's own `normalize`.
std::pair<std::string, StatisticsQuery> wanted_for(const FieldSpec& field, const Catalog& catalog,
                                                   const StatsFlags& flags) {
  const NormalizeSpec own = field.normalize.value_or(NormalizeSpec());
  const std::vector<SourceSpec>& sources = catalog.spec().sources;
  std::string kind = own.kind.empty() || own.over == NormalizeSpec::Over::kFixed ? "zscore" : own.kind;
  if (!flags.kind.empty()) kind = flags.kind;
  StatisticsQuery query{field.source, own.mask, own.percentiles.value_or(NormalizeSpec::kUsualPercentiles)};
  if (!flags.mask.empty() && !sources[field.source].is_companion) {
    const auto mask = std::ranges::find(sources, flags.mask, &SourceSpec::name);
    if (mask == sources.end() || mask->is_companion) {
      fail(ErrorCode::kUsage, "--mask: the spec has no source '{}' on the subjects' grid; name one", flags.mask);
    }
    query.mask = mask - sources.begin();
  }
  if (kind == "ct" && !query.mask) {
    fail(ErrorCode::kUsage, "fields.{}: ct measures the labels' foreground; name their source with --mask", field.name);
  }
  if (query.mask) catalog.require_one_channel(*query.mask, "the mask");
  return {kind, query};
}

}  // namespace

void stats(const StatsFlags& flags) {
  // Any other file of that name could be the user's data.
  if (std::error_code absent;
      fs::exists(fs::symlink_status(flags.out, absent)) && !is_statistics_text(head_of(flags.out).value_or(""))) {
    fail(ErrorCode::kData, "{}: exists and is not from an earlier stats; choose another --out", flags.out);
  }
  const JobSpec job = read_job(flags.spec);
  Storage storage(storage_options(flags.cache, flags.roots));
  const Budget::Share program = reserve_program(storage.budget);
  const Budget::Share histograms = storage.budget.reserve(kHistogramBytes, "percentiles");

  std::map<std::string, FieldStatistics> by_field;
  {
    TerminalReporter reporter;
    const int cpus = reading_threads();
    Catalog catalog(storage, job.catalog, cpus, reporter);
    const int64_t per_thread = Volume::kPrepareBytes + catalog.working_bytes();
    const auto threads = static_cast<int>(std::clamp<int64_t>(storage.budget.unreserved() / 2 / per_thread, 1, cpus));
    const Budget::Share share = storage.budget.reserve(threads * per_thread, "measuring");
    catalog.prepare(threads, reporter);
    for (const FieldSpec& field : job.fields) {
      const SourceSpec& source = job.catalog.sources[field.source];
      if (source.is_label) continue;
      const auto [kind, query] = wanted_for(field, catalog, flags);
      by_field[field.name] = {source.name, kind, *query.percentiles,
                              measure_dataset(storage, catalog, query, field.name, threads, reporter)};
    }
  }
  if (by_field.empty()) fail(ErrorCode::kSpec, "{}: has no field of an image to measure; add one", flags.spec);

  const std::string text = statistics_text(by_field);
  if (!flags.out.empty()) write_file(flags.out, text);
  if (flags.out.empty() || flags.json) fmt::print("{}", text);
}

}  // namespace patchfeed::cli
