#include <filesystem>
#include <fstream>
#include <mutex>

#include "commands.h"
#include "core/error.h"
#include "core/pending_file.h"
#include "pipeline/normalizer.h"
#include "pipeline/statistics_file.h"
#include "progress_bar.h"
#include "server/job_from_spec.h"
#include "wire/spec_yaml.h"

namespace patchfeed::cli {
namespace {

namespace fs = std::filesystem;

class TerminalReporter final : public Reporter {
 public:
  void progress(std::string_view task, int64_t done, int64_t total) override {
    const std::lock_guard lock(mutex_);
    bar_.show(task, done, total);
  }
  void warn(const std::string& message) override {
    const std::lock_guard lock(mutex_);
    bar_.clear();
    fmt::print(stderr, "patchfeed: warning: {}\n", printable(message));
  }

 private:
  std::mutex mutex_;
  ProgressBar bar_;
};

std::optional<std::string> head_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMaxSpecBytes + 1, '\0');
  if (!file || file.read(text.data(), std::ssize(text)).bad()) return std::nullopt;
  text.resize(file.gcount());
  return text;
}

JobSpec read_job(const std::string& path) {
  const std::optional<std::string> text = head_of(path);
  if (!text) fail(ErrorCode::kSpec, "{}: cannot read the spec: {}; check the path", path, errno_text());
  v1::Open open;
  *open.mutable_spec() = parse_spec(*text, path, fs::weakly_canonical(fs::absolute(path).parent_path()));
  return job_from_spec(open);
}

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
  StorageOptions options{.cache_dir = flags.cache.cache_dir};
  options.roots.insert(options.roots.end(), flags.roots.begin(), flags.roots.end());
  if (!flags.cache.memory.empty()) options.memory = parse_bytes(flags.cache.memory, "--memory");
  if (!flags.cache.cache_size.empty()) options.cache_size = parse_bytes(flags.cache.cache_size, "--cache-size");
  Storage storage(options);
  const Budget::Share program = storage.budget.reserve(resident_set().now + 8 * kMiB + kHistogramBytes, "the program");

  std::map<std::string, FieldStatistics> by_field;
  {
    TerminalReporter reporter;
    const int cpus = std::min(usable_cpus(), 8);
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
  if (flags.out.empty()) return fmt::print("{}", text);
  PendingFile file(flags.out, 0666);
  if (!file || !write_fully(file.descriptor(), 0, std::as_bytes(std::span(text))) || !file.publish()) {
    fail(ErrorCode::kResources, "{}: cannot write it: {}; choose another --out", flags.out, errno_text());
  }
}

}  // namespace patchfeed::cli
