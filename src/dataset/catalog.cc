#include "dataset/catalog.h"

#include <atomic>
#include <map>
#include <set>

#include "core/error.h"
#include "dataset/discovery.h"
#include "formats/formats.h"

namespace patchfeed {
namespace {

// An array's volume, files and index handle, besides the copies of its path that they hold.
constexpr int64_t kBytesPerArray = 2 * kKiB;
constexpr int64_t kPathCopies = 6;

}  // namespace

Catalog::Catalog(Storage& storage, CatalogSpec spec, int threads, Reporter& reporter)
    : storage_(storage), spec_(std::move(spec)) {
  std::vector<std::string> ids =
      discover_subjects(storage, spec_.sources, [&] { reporter.progress("listing files", 0, 0); });
  int64_t bytes_per_subject = 0;
  for (const SourceSpec& source : spec_.sources) {
    for (const std::string& path : source.paths) {
      bytes_per_subject += kBytesPerArray + kPathCopies * (std::ssize(path) + std::ssize(ids.back()));
      named_by_id_ = named_by_id_ || has_id(path);
    }
  }
  share_ =
      storage.budget.reserve(bytes_per_subject * std::ssize(ids), fmt::format("a list of {} subjects", ids.size()));
  subjects_.reserve(ids.size());
  for (std::string& id : ids) subjects_.push_back({std::move(id), {}, {}});
  open_subjects(threads, reporter);

  std::set<const Volume*> seen;
  for (const Subject& subject : subjects_) {
    check_agreement(subject);
    for (const Source& source : subject.sources) {
      for (const SourceArray& array : source.arrays) {
        if (seen.insert(&array.volume()).second) volumes_.push_back(&array.volume());
      }
    }
  }
}

void Catalog::open_subjects(int threads, Reporter& reporter) {
  const auto open = [&](const SourceSpec& source, const std::string& path, const std::string& id) {
    const ArrayName name = fill_in(storage_.roots, path, id);
    return std::shared_ptr(source.raw ? open_raw_volume(storage_, name, *source.raw) : open_volume(storage_, name));
  };
  // A path without {id} serves every subject.
  std::map<const std::string*, std::shared_ptr<Volume>> common;
  for (const SourceSpec& source : spec_.sources) {
    for (const std::string& path : source.paths) {
      if (!has_id(path)) common[&path] = open(source, path, "");
    }
  }
  run_reported("reading headers", std::ssize(subjects_), threads, reporter, [&](int64_t number, Heartbeat) {
    Subject& subject = subjects_[number];
    for (const SourceSpec& spec : spec_.sources) {
      Source& source = subject.sources.emplace_back();
      for (const std::string& path : spec.paths) {
        const int64_t first_channel = source.arrays.empty() ? 0 : source.channels();
        source.arrays.emplace_back(has_id(path) ? open(spec, path, subject.id) : common.at(&path), spec, spec_,
                                   first_channel);
      }
    }
    subject.shape = subject.sources.front().arrays.front().spatial_shape();
    subject.grid = reference(subject).grid();
    subject.region = Box::whole(subject.shape);
    if (spec_.region.rank() > 0) subject.region = intersect(subject.region, spec_.region);
    if (subject.region.empty()) {
      fail(ErrorCode::kData, "{}: shape {} has no voxel in sampler.region; widen the region, or leave subject {} out",
           reference(subject).volume().name(), shape_text(subject.shape), subject.id);
    }
  });
}

const SourceArray& Catalog::reference(const Subject& subject) const {
  const auto image = std::ranges::find(spec_.sources, false, &SourceSpec::is_label);
  return subject.sources[image == spec_.sources.end() ? 0 : image - spec_.sources.begin()].arrays.front();
}

void Catalog::require_one_channel(size_t source, std::string_view key) const {
  const Source& first = subjects_.front().sources[source];
  if (first.channels() == 1) return;
  fail(ErrorCode::kData, "{}: has {} channels, but {} needs one; merge them into an array of its own",
       first.arrays.front().volume().name(), first.channels(), key);
}

void Catalog::check_agreement(const Subject& subject) const {
  for (size_t i = 0; i < subject.sources.size(); ++i) {
    const Source& source = subject.sources[i];
    for (const SourceArray& array : source.arrays) {
      if (array.spatial_shape() == subject.shape) continue;
      fail(ErrorCode::kData, "{}: shape {} differs from {} ({}); fix the pair or move subject {} away",
           array.volume().name(), shape_text(array.spatial_shape()),
           subject.sources.front().arrays.front().volume().name(), shape_text(subject.shape), subject.id);
    }
    const Source& first = subjects_.front().sources[i];
    if (source.channels() != first.channels()) {
      fail(ErrorCode::kData, "{}: has {} channels, but {} has {}; give every subject the same, or set sources.{}.axes",
           source.arrays.back().volume().name(), source.channels(), first.arrays.back().volume().name(),
           first.channels(), spec_.sources[i].name);
    }
  }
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
  for (const Subject& subject : subjects_) {
    digest.add(named_by_id_ ? subject.id : "").add(shape_text(subject.shape));
    if (subject.region.size != subject.shape)
      digest.add(shape_text(subject.region.start)).add(shape_text(subject.region.size));
    for (size_t i = 0; i < subject.sources.size(); ++i) {
      digest.add(spec_.sources[i].name);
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
