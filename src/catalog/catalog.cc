#include "catalog/catalog.h"

#include "base/error.h"
#include "base/search.h"
#include "base/text.h"
#include "catalog/open_subjects.h"

namespace patchfeed {
namespace {

// Up to this many subjects are opened before the first batch, so that what they reserve is known by then.
constexpr int64_t kFewSubjects = 2048;

int64_t capacity_for(const CatalogTable::Summary& summary, const CatalogUse& use, const Budget& budget) {
  int64_t capacity = use.rows == 0 ? 0 : budget.unreserved() / 4 / use.neighbours / summary.bytes_per_subject;
  // Samples go round all subjects, so holding a small part of them spares few openings.
  if (capacity < summary.subjects / 4) capacity = std::min(capacity, kFewSubjects);
  return std::min(summary.subjects, std::max(capacity, 4 * use.rows + 64));
}

}  // namespace

Catalog::Catalog(Storage& storage, CatalogSpec spec, const CatalogUse& use, int threads, Reporter& reporter)
    : table_(std::make_shared<const CatalogTable>(storage, std::move(spec), threads, reporter)) {
  const int64_t capacity = capacity_for(table_->summary(), use, storage.budget);
  open_ = std::make_shared<OpenSubjects>(storage, table_, capacity);
  if (!open_->keeps_all()) most_held_ = capacity / 4;
  if (open_->keeps_all() && use.rows > 0 && size() <= kFewSubjects) {
    run_reported("reading headers", size(), threads, reporter, [&](int64_t number, Heartbeat) { open_->get(number); });
  }
  first_ = open(0);
}

const CatalogSpec& Catalog::spec() const { return table_->spec(); }

int64_t Catalog::size() const { return table_->summary().subjects; }

std::shared_ptr<const Subject> Catalog::open(int64_t subject) const { return open_->get(subject); }

void Catalog::for_each_volume(FunctionRef<void(const Volume&)> visit) const {
  for (int64_t number = 0; number < size(); ++number) {
    const std::shared_ptr<const Subject> subject = open(number);
    for (const Volume* volume : open_->opener().volumes_of(*subject, number == 0)) visit(*volume);
  }
}

std::string Catalog::id(int64_t subject) const { return table_->table().text(table_->record(subject).id); }

std::optional<int64_t> Catalog::find(const std::string& id) const {
  const int64_t place = first_where(size(), [&](int64_t subject) { return this->id(subject) >= id; });
  return place < size() && this->id(place) == id ? std::optional(place) : std::nullopt;
}

uint64_t Catalog::stamp(int64_t subject) const { return table_->record(subject).stamp; }

std::vector<double> Catalog::numbers(int64_t subject) const { return table_->numbers(subject); }

Coords Catalog::shape(int64_t subject) const { return table_->shape(subject); }

double Catalog::density(int64_t subject, int axis) const { return table_->density(subject, axis); }

Box Catalog::region(int64_t subject) const {
  const Box whole = Box::whole(shape(subject));
  return spec().region.rank() > 0 ? intersect(whole, spec().region) : whole;
}

Box Catalog::region(int64_t subject, size_t source) const {
  return spec().sources[source].is_companion ? Box::whole(table_->companion_shape(subject, source)) : region(subject);
}

Box Catalog::sampled(int64_t subject) const {
  return table_->has_sampled() ? table_->sampled(subject) : region(subject);
}

const SourceArray& Catalog::reference(const Subject& subject) const { return reference_of(spec(), subject); }

void Catalog::require_one_channel(size_t source, std::string_view key) const {
  const Source& own = first().sources[source];
  if (own.channels() == 1) return;
  fail(ErrorCode::kData, "{}: has {} channels, but {} needs one; pick one with channels",
       own.arrays.front().volume().name(), own.channels(), key);
}

std::optional<int64_t> Catalog::first_of_another_dtype(size_t source) const {
  const int64_t subject = table_->source(source).other_dtype;
  return subject < 0 ? std::nullopt : std::optional(subject);
}

bool Catalog::has_rules(size_t source) const { return table_->source(source).has_rules != 0; }

bool Catalog::is_recoded(size_t source) const { return table_->source(source).is_recoded != 0; }

bool Catalog::is_placed(size_t source) const { return table_->source(source).is_placed != 0; }

bool Catalog::is_partial(size_t source) const { return table_->source(source).is_partial != 0; }

double Catalog::most_density(size_t source) const { return table_->source(source).most_density; }

const SubjectsDigest& Catalog::subjects_digest() const { return table_->summary().digest; }

Digest Catalog::version(std::span<const size_t> sources, int threads, Heartbeat heartbeat) const {
  Digest digest;
  if (table_->summary().chunk_files == 0) {
    for (const size_t source : sources) digest.add(table_->source(source).version);
    return digest;
  }
  for (int64_t start = 0; start < size(); start += kFewSubjects) {
    std::vector<Digest> versions(std::min(kFewSubjects, size() - start));
    run_in_parallel(std::ssize(versions), threads, [&](int64_t i) {
      heartbeat();
      const std::shared_ptr<const Subject> subject = open(start + i);
      for (const size_t source : sources) versions[i].add(version_of(spec(), *subject, source));
    });
    digest.add(std::as_bytes(std::span(versions)));
  }
  return digest;
}

void Catalog::announce_pass(std::string_view task, std::span<const size_t> sources, Reporter& reporter) const {
  // Less is over before anybody could act on it.
  constexpr int64_t kNotableBytes = 16 * kMiB;
  int64_t bytes = 0;
  for (const size_t source : sources) bytes += table_->source(source).remote_bytes;
  if (bytes < kNotableBytes) return;
  reporter.warn(fmt::format(
      "{} reads all of sources.{} from its store, at most {}; the disk cache, if it is on, keeps the result", task,
      spec().sources[sources.front()].name, bytes_text(bytes)));
}

int64_t Catalog::unpacked_bytes() const { return table_->summary().unpacked_bytes; }

int64_t Catalog::mappable_bytes() const { return table_->summary().mappable_bytes; }

int64_t Catalog::working_bytes() const { return table_->summary().working_bytes; }

}  // namespace patchfeed
