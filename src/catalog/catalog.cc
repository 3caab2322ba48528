#include "catalog/catalog.h"

#include <atomic>
#include <mutex>
#include <set>

#include "base/error.h"
#include "catalog/discovery.h"
#include "catalog/subject_opener.h"

namespace patchfeed {

Catalog::Catalog(Storage& storage, CatalogSpec spec, int threads, Reporter& reporter)
    : storage_(storage), spec_(std::move(spec)) {
  std::mutex mutex;
  std::string first_warning;
  int64_t warnings = 0;
  const auto refuse_errors = [&](const Problem& problem) {
    if (problem.is_error()) throw Error(problem.code, problem.message);
    const std::lock_guard lock(mutex);
    if (warnings++ == 0 || problem.message < first_warning) first_warning = problem.message;
  };
  std::vector<Selected> selected = select_subjects(
      storage, spec_, [&] { reporter.progress("listing files", 0, 0); }, refuse_errors);
  share_ = reserve_subjects(storage.budget, spec_, selected);
  settle_sources(storage, spec_, selected);
  subjects_.reserve(selected.size());
  for (Selected& one : selected) subjects_.push_back({.id = std::move(one.id), .numbers = std::move(one.numbers)});

  const SubjectOpener opener(storage, spec_, refuse_errors);
  run_reported("reading headers", std::ssize(subjects_), threads, reporter,
               [&](int64_t number, Heartbeat) { opener.open(subjects_[number], refuse_errors); });
  settle_rank(spec_, subjects_.front());

  std::set<const Volume*> seen;
  for (Subject& subject : subjects_) {
    opener.settle(subject, subjects_.front(), refuse_errors);
    for (const Source& source : subject.sources) {
      for (const SourceArray& array : source.arrays) {
        if (seen.insert(&array.volume()).second) volumes_.push_back(&array.volume());
      }
    }
  }
  if (warnings > 1) first_warning += fmt::format(" (patchfeed check lists {} more)", warnings - 1);
  if (warnings > 0) reporter.warn(first_warning);
}

const SourceArray& Catalog::reference(const Subject& subject) const {
  return subject.sources[reference_source(spec_.sources)].arrays.front();
}

Box Catalog::region(const Subject& subject, size_t source) const {
  return spec_.sources[source].is_companion ? Box::whole(subject.sources[source].arrays.front().spatial_shape())
                                            : subject.region;
}

void Catalog::require_one_channel(size_t source, std::string_view key) const {
  const Source& first = subjects_.front().sources[source];
  if (first.channels() == 1) return;
  fail(ErrorCode::kData, "{}: has {} channels, but {} needs one; pick one with channels",
       first.arrays.front().volume().name(), first.channels(), key);
}

void Catalog::prepare(int threads, Reporter& reporter) {
  std::atomic<int64_t> uncached_bytes = 0;
  run_reported("unpacking", std::ssize(volumes_), threads, reporter, [&](int64_t number, Heartbeat heartbeat) {
    Volume& volume = *volumes_[number];
    if (!volume.prepare(heartbeat)) uncached_bytes += volume.info().checked_bytes(volume.name());
  });
  const int64_t quota = storage_.disk_cache.quota();
  if (uncached_bytes > 0 && quota > 0) {
    reporter.warn(
        fmt::format("{} of unpacked data did not fit the disk cache (quota {}) and will be unpacked again next time; "
                    "raise --cache-size, or give a --cache-dir that is writable and has room",
                    bytes_text(uncached_bytes), bytes_text(quota)));
  }
}

Digest Catalog::digest() const {
  Digest digest;
  const bool named_by_id = is_named_by_id(spec_.sources);
  for (const Subject& subject : subjects_) {
    digest.add(named_by_id ? subject.id : "").add(shape_text(subject.shape));
    if (subject.region.size != subject.shape)
      digest.add(shape_text(subject.region.start)).add(shape_text(subject.region.size));
    if (!subject.numbers.empty()) digest.add(std::as_bytes(std::span(subject.numbers)));
    for (size_t i = 0; i < subject.sources.size(); ++i) {
      digest.add(spec_.sources[i].name);
      if (spec_.sources[i].is_companion) digest.add(shape_text(region(subject, i).size));
      for (const SourceArray& array : subject.sources[i].arrays) {
        digest.add(array.extent().size[0]).add(name_of(array.volume().info().encoding.value_dtype()));
      }
    }
  }
  return digest;
}

int64_t Catalog::mappable_bytes() const {
  int64_t bytes = 0;
  for (const Volume* volume : volumes_) bytes = std::min(kMaxCount, bytes + volume->mappable_bytes());
  return bytes;
}

int64_t Catalog::working_bytes() const {
  int64_t bytes = 0;
  for (const Volume* volume : volumes_) bytes = std::max(bytes, volume->working_bytes());
  return bytes;
}

}  // namespace patchfeed
