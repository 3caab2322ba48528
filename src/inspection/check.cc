#include "inspection/check.h"

#include <mutex>
#include <set>

#include "base/error.h"
#include "catalog/coverage.h"
#include "catalog/segment_numbers.h"
#include "catalog/subject_opener.h"
#include "inspection/evenness.h"
#include "inspection/value_checks.h"
#include "recipe/job.h"

namespace patchfeed {
namespace {

using Severity = Problem::Severity;
using Subjects = std::vector<Subject*>;

// A damaged container fails each of its arrays in the same words.
std::string cause_of(const Problem& problem) {
  if (problem.kind != "unreadable" || !problem.message.starts_with(problem.path)) return problem.message;
  return ArrayName::parse(problem.path).file + problem.message.substr(problem.path.size());
}

// Keeps one problem of each kind for each path, and each cause once. Thread-safe.
class Findings {
 public:
  void operator()(Problem problem) const {
    const std::lock_guard lock(mutex_);
    if (problem.is_error() && problem.kind != "spec") failed_.insert(problem.subject);
    problems_.push_back(std::move(problem));
  }

  // The subject with no id stands for the files that serve all.
  [[nodiscard]] bool has_failed(const std::string& subject) const {
    return failed_.contains(subject) || failed_.contains("");
  }

  [[nodiscard]] bool has_errors() const { return !failed_.empty(); }

  // Whether one of the messages so far is how this one starts.
  [[nodiscard]] bool has_start_of(const std::string& message) const {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(problems_, [&](const Problem& one) { return message.starts_with(one.message); });
  }

  std::vector<Problem> take() {
    std::ranges::sort(problems_, {}, [](const Problem& one) {
      return std::tie(one.path, one.kind, one.severity, one.subject, one.message);
    });
    std::vector<Problem> kept;
    std::set<std::string> causes;
    for (Problem& problem : problems_) {
      const bool repeats = !kept.empty() && !problem.path.empty() && kept.back().path == problem.path &&
                           kept.back().kind == problem.kind;
      if (!repeats && causes.insert(cause_of(problem)).second) kept.push_back(std::move(problem));
    }
    return kept;
  }

 private:
  mutable std::mutex mutex_;
  mutable std::vector<Problem> problems_;
  mutable std::set<std::string> failed_;
};

// The first of those whose `key` is the commonest, so that one odd subject gives one report even if it comes first.
template <typename Key>
const Subject& most_usual(const Subjects& subjects, Key key) {
  std::map<decltype(key(*subjects.front())), int64_t> counts;
  for (const Subject* subject : subjects) ++counts[key(*subject)];
  return **std::ranges::max_element(subjects, {}, [&](const Subject* subject) { return counts[key(*subject)]; });
}

std::vector<int64_t> axes_and_channels(const Subject& subject) {
  std::vector<int64_t> counts;
  for (const Source& source : subject.sources) {
    counts.insert(counts.end(), {source.arrays.front().spatial_shape().rank(), source.channels()});
  }
  return counts;
}

// What the checks of all parts add to.
struct Survey {
  Findings findings;
  std::set<std::string> ids;
  Evenness evenness;
};

class Checker final : private Reporter {
 public:
  Checker(Storage& storage, const JobSpec& job, int threads, Reporter& reporter, Survey& survey)
      : storage_(storage),
        given_(job),
        job_(job),
        threads_(threads),
        reporter_(reporter),
        survey_(survey),
        findings_(survey.findings) {}

  void run(bool headers_only) {
    try {
      resolve_columns(storage_, job_);
      check_headers();
      if (!headers_only) check_all_values();
      subjects_ = {};
      share_ = {};
      check_stream(headers_only);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kResources || error.code() == ErrorCode::kInternal) throw;
      findings_({Severity::kError, "spec", "", "", error.what()});
    }
    survey_.ids.insert(ids_.begin(), ids_.end());
  }

 private:
  void progress(std::string_view task, int64_t done, int64_t total) override { reporter_.progress(task, done, total); }

  void warn(const std::string& message) override {
    // Leaving the faulty subjects out may be what took a class away.
    if (!is_whole_ && message.starts_with("sampler.classes")) return;
    // Evenness says it better, and for all parts at once.
    if (findings_.has_start_of(message) || (message.starts_with(Variety::kLead) && Evenness::reports(message))) return;
    // A warning that lists the subjects in which a source is empty repeats their own.
    for (const auto& [source, empty] : empty_) {
      std::vector<std::string> ids(empty.begin(), empty.end());
      std::erase_if(ids, [&](const std::string& id) { return findings_.has_failed(id); });
      if (is_about(message, source) && message.ends_with(": " + list_text(ids))) return;
    }
    findings_({Severity::kWarning, "spec", "", "", message});
  }

  // Whether the key that starts the warning names this source.
  [[nodiscard]] bool is_about(const std::string& message, size_t source) const {
    if (message.starts_with("sampler.source")) return job_.sampler.source == source;
    if (message.starts_with("sampler.mask")) return job_.sampler.mask == source;
    return std::ranges::any_of(job_.fields, [&](const FieldSpec& field) {
      return field.normalize && field.normalize->mask == job_.catalog.sources[source].name &&
             message.starts_with("fields." + field.name + ".");
    });
  }

  void warn_of(const Subject& subject, std::string_view kind, const std::string& text) const {
    const std::string& name = reference_of(job_.catalog, subject).volume().name();
    findings_({Severity::kWarning, kind, name, subject.id, name + ": " + text});
  }

  void check_headers() {
    std::vector<Unpaired> unpaired;
    const std::vector<Selected> selected = select_subjects(
        storage_, job_.catalog, [&] { progress("listing files", 0, 0); }, findings_, &unpaired);
    share_ = reserve_subjects(storage_.budget, job_.catalog, selected);
    settle_sources(storage_, job_.catalog, selected);
    std::map<std::string, std::vector<std::string>> missing;
    for (const Unpaired& one : unpaired) {
      findings_({Severity::kError, "unpaired", one.missing.front(), one.id, one.message()});
      missing[one.id] = one.missing;
    }
    for (const Selected& one : selected) {
      ids_.push_back(one.id);
      subjects_.push_back({.id = one.id, .numbers = one.numbers, .keys = one.keys});
    }
    const SubjectOpener opener(storage_, job_.catalog, findings_);
    std::vector<char> opened(subjects_.size());
    run_reported("reading headers", std::ssize(subjects_), threads_, reporter_, [&](int64_t number, Heartbeat) {
      const auto lacks = missing.find(ids_[number]);
      opened[number] = static_cast<char>(opener.open(
          subjects_[number], findings_, lacks == missing.end() ? std::vector<std::string>() : lacks->second));
    });

    Subjects sound;
    for (size_t i = 0; i < subjects_.size(); ++i) {
      if (opened[i] != 0) sound.push_back(&subjects_[i]);
    }
    if (sound.empty()) return;
    const Subject& model = most_usual(sound, axes_and_channels);
    settle_rank(job_.catalog, model);
    std::erase_if(sound, [&](Subject* subject) { return !opener.settle(*subject, model, findings_); });
    if (sound.empty()) return;
    check_sizes(sound);
    SegmentNumbers segments;
    for (const Subject* subject : sound) {
      check_coverage(*subject);
      segments.add(job_.catalog, *subject, findings_);
      survey_.evenness.add(job_.catalog, *subject, findings_.has_failed(subject->id));
    }
  }

  void check_coverage(const Subject& subject) const {
    for (size_t i = 0; i < subject.sources.size(); ++i) {
      for (const SourceArray& array : subject.sources[i].arrays) {
        if (job_.catalog.sources[i].is_companion || array.volume().info().is_cropped ||
            !falls_short(array, subject.region))
          continue;
        const std::string& name = array.volume().name();
        findings_({Severity::kWarning, "coverage", name, subject.id,
                   fmt::format("{}: covers {} of {}, and the rest counts as outside; if that is a mistake, fix it or "
                               "exclude subject {}",
                               name, coverage_text(array, subject.region),
                               reference_of(job_.catalog, subject).volume().name(), subject.id)});
      }
    }
  }

  void check_sizes(const Subjects& subjects) const {
    if (job_.sampler.traits().is_ragged) return;
    const Coords& window = job_.sampler.window;
    for (const Subject* subject : subjects) {
      if (Box::whole(subject->region.size).contains(Box::whole(window))) continue;
      warn_of(*subject, "small",
              fmt::format("its {} voxels are fewer than the window's {}, so its samples are padded; lower size, or "
                          "exclude subject {}",
                          shape_text(subject->region.size), shape_text(window), subject->id));
    }
  }

  // Each volume once. They take over the subjects' arrays.
  std::vector<VolumeInUse> volumes_in_use() {
    std::vector<VolumeInUse> uses;
    std::map<const Volume*, size_t> numbers;
    for (Subject& subject : subjects_) {
      for (size_t source = 0; source < subject.sources.size(); ++source) {
        const bool has_region =
            subject.region.rank() > 0 && !subject.region.empty() && !job_.catalog.sources[source].is_companion;
        for (const SourceArray& array : subject.sources[source].arrays) {
          const auto [number, is_new] = numbers.try_emplace(&array.volume(), uses.size());
          if (is_new) {
            const Box voxels =
                has_region ? array.stored_box(in_channel(array.extent().start[0], subject.region)) : array.extent();
            uses.push_back({subject.id, source, {}, spatial_part(voxels)});
          }
          VolumeInUse& use = uses[number->second];
          use.is_shared = use.subject != subject.id;
          if (!use.is_shared) use.arrays.push_back(array);
        }
      }
      subject.sources = {};
    }
    return uses;
  }

  void check_all_values() {
    std::vector<VolumeInUse> uses = volumes_in_use();
    LabelLists lists(storage_);
    for (VolumeInUse& use : uses) use.listed = lists.find(use.arrays.front().volume().name());
    int64_t per_thread = Volume::kPrepareBytes;
    for (const VolumeInUse& use : uses) {
      per_thread = std::max(per_thread, Volume::kPrepareBytes + use.arrays.front().volume().working_bytes());
    }
    const auto threads =
        static_cast<int>(std::clamp<int64_t>(storage_.budget.unreserved() / 2 / per_thread, 1, threads_));
    const Budget::Share share = storage_.budget.reserve(threads * per_thread, "reading values");
    std::mutex mutex;
    run_reported("reading values", std::ssize(uses), threads, reporter_, [&](int64_t number, Heartbeat heartbeat) {
      // Each is let go once read, with whatever it unpacked beyond the disk cache.
      const VolumeInUse use = std::move(uses[number]);
      check_values(use, job_, storage_.budget, heartbeat, [&](Problem problem) {
        if (problem.kind == "empty" && !use.is_shared) {
          const std::lock_guard lock(mutex);
          empty_[use.source].insert(use.subject);
        }
        if (use.is_shared) problem.subject.clear();
        findings_(std::move(problem));
      });
    });
  }

  // What only the whole job shows: dtypes that differ, tables, statistics, masks that leave nothing.
  void check_stream(bool headers_only) {
    JobSpec rest = given_;
    // Leaving subjects out must not change it.
    if (findings_.has_errors()) rest.catalog.sources[reference_source(job_.catalog.sources)].is_reference = true;
    SelectionSpec& selection = rest.catalog.selection;
    std::vector<std::string> passed = ids_;
    std::erase_if(passed, [&](const std::string& id) { return findings_.has_failed(id); });
    if (passed.empty()) return;
    is_whole_ = passed.size() == ids_.size();
    // By id, so that the folders are not listed again for what is unpaired.
    if (is_named_by_id(rest.catalog.sources) && findings_.has_errors()) {
      // A list cannot name what a folder can.
      std::erase_if(passed, [](const std::string& id) { return printable(id) != id; });
      if (passed.empty()) return;
      selection.ids = std::move(passed);
      selection.part.clear();
      rest.may_leak = false;
    }
    // The part train would stop at a fault that has been reported, so this one goes without its statistics.
    if (rest.training && findings_.has_errors()) {
      for (FieldSpec& field : rest.fields) {
        if (field.normalize && field.normalize->over == NormalizeSpec::Over::kDataset)
          field.normalize = {"zscore", NormalizeSpec::Over::kPatch};
      }
    }
    Job job(storage_, std::move(rest), threads_, *this);
    if (!headers_only) job.prepare(IoMode::kPread, *this);
  }

  Storage& storage_;
  const JobSpec& given_;
  JobSpec job_;  // with what the data decides
  int threads_;
  Reporter& reporter_;
  Survey& survey_;
  Findings& findings_;
  std::map<size_t, std::set<std::string>> empty_;  // by source, the subjects in which it was reported as empty
  Budget::Share share_;
  std::vector<std::string> ids_;
  std::vector<Subject> subjects_;
  bool is_whole_ = false;  // no subject is left out of the stream that is tried
};

}  // namespace

CheckResult check_parts(Storage& storage, const std::vector<JobSpec>& parts, bool headers_only, int threads,
                        Reporter& reporter) {
  Survey survey;
  for (const JobSpec& part : parts) Checker(storage, part, threads, reporter, survey).run(headers_only);
  survey.evenness.report(survey.findings);
  return {std::ssize(survey.ids), survey.findings.take()};
}

}  // namespace patchfeed
