#include "dataset/catalog.h"

#include <atomic>
#include <map>
#include <set>

#include "core/error.h"
#include "dataset/discovery.h"
#include "dataset/selection.h"
#include "dataset/viewpoint.h"
#include "formats/formats.h"
#include "storage/stamp.h"

namespace patchfeed {
namespace {

// An array's volume, files and index handle, besides the copies of its path that they hold.
constexpr int64_t kBytesPerArray = 2 * kKiB;
constexpr int64_t kPathCopies = 6;

Source with_channels(const Source& all, const SourceSpec& spec) {
  Source picked;
  for (size_t first = 0, end = 0; first < spec.channels.size(); first = end) {
    const int64_t channel = spec.channels[first];
    if (channel >= all.channels()) {
      fail(ErrorCode::kData, "{}: has {} channels, so no number {}; count sources.{}.channels from 0, or set its axes",
           all.arrays.back().volume().name(), all.channels(), channel, spec.name);
    }
    // Neighbours are read together.
    const SourceArray& array = all.holding(channel);
    int64_t count = 0;
    for (;
         end < spec.channels.size() && spec.channels[end] == channel + count && channel + count < array.extent().end(0);
         ++end) {
      ++count;
    }
    picked.arrays.push_back(array.channels(channel, count, static_cast<int64_t>(first)));
  }
  return picked;
}

}  // namespace

Catalog::Catalog(Storage& storage, CatalogSpec spec, int threads, Reporter& reporter)
    : storage_(storage), spec_(std::move(spec)) {
  std::vector<Selected> selected = select_subjects(storage, spec_, [&] { reporter.progress("listing files", 0, 0); });
  auto bytes_per_subject = static_cast<int64_t>(spec_.selection.columns.size() * sizeof(double));
  for (const SourceSpec& source : spec_.sources) {
    bytes_per_subject += static_cast<int64_t>(source.channels.size() * sizeof(SourceArray) +
                                              source.paths.size() * source.remap.size() * sizeof(Relabel));
    for (const std::string& path : source.paths) {
      bytes_per_subject += kBytesPerArray + kPathCopies * (std::ssize(path) + std::ssize(selected.back().id));
      named_by_id_ = named_by_id_ || has_id(path);
    }
  }
  share_ = storage.budget.reserve(bytes_per_subject * std::ssize(selected),
                                  fmt::format("a list of {} subjects", selected.size()));
  if (!named_by_id_ && selected.size() > 1) {
    fail(ErrorCode::kSpec, "subjects: names {} subjects, but no path has {{id}}; put it where they differ",
         selected.size());
  }
  subjects_.reserve(selected.size());
  for (Selected& one : selected) subjects_.push_back({.id = std::move(one.id), .numbers = std::move(one.numbers)});
  open_subjects(threads, reporter);
  settle_rank(subjects_.front());

  std::set<const Volume*> seen;
  for (Subject& subject : subjects_) {
    check_agreement(subject);
    settle_geometry(subject);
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
  const StampRecorder common_files;
  for (const SourceSpec& source : spec_.sources) {
    for (const std::string& path : source.paths) {
      if (!has_id(path)) common[&path] = open(source, path, "");
    }
  }
  run_reported("reading headers", std::ssize(subjects_), threads, reporter, [&](int64_t number, Heartbeat) {
    const StampRecorder own_files;
    Subject& subject = subjects_[number];
    for (const SourceSpec& spec : spec_.sources) {
      Source& source = subject.sources.emplace_back();
      for (const std::string& path : spec.paths) {
        const int64_t first_channel = source.arrays.empty() ? 0 : source.channels();
        source.arrays.emplace_back(has_id(path) ? open(spec, path, subject.id) : common.at(&path), spec, spec_,
                                   first_channel);
      }
      if (!spec.channels.empty()) source = with_channels(source, spec);
    }
    subject.stamp = common_files.stamp() + own_files.stamp();
  });
}

// With `whole`, only now can the keys that have an entry for each axis be checked.
void Catalog::settle_rank(const Subject& first) {
  spec_.spatial_rank = reference(first).spatial_shape().rank();
  const auto check = [&](const std::string& key, int64_t axes) {
    if (axes == 0 || axes == spec_.spatial_rank) return;
    fail(ErrorCode::kSpec, "{}: has {} axes, but {} has {} spatial ones; give an entry for each", key, axes,
         reference(first).volume().name(), spec_.spatial_rank);
  };
  check("transpose", std::ssize(spec_.transpose));
  check("spacing", std::ssize(spec_.spacing));
  check("sampler.region", spec_.region.rank());
  for (const SourceSpec& source : spec_.sources)
    check("sources." + source.name + ".spacing", std::ssize(source.spacing));
}

void Catalog::settle_geometry(Subject& subject) const {
  const Viewpoint viewpoint = viewpoint_of(reference(subject), spec_.sources[reference_source(spec_.sources)], spec_);
  for (size_t i = 0; i < subject.sources.size(); ++i) {
    if (spec_.sources[i].is_companion) continue;
    for (SourceArray& array : subject.sources[i].arrays) {
      if (!spec_.orientation.empty()) check_same_orientation(array, reference(subject));
      array.see_from(viewpoint);
    }
  }
  subject.shape = viewpoint.shape;
  subject.grid = reference(subject).grid();
  subject.region = Box::whole(subject.shape);
  if (spec_.region.rank() > 0) subject.region = intersect(subject.region, spec_.region);
  if (subject.region.empty()) {
    fail(ErrorCode::kData, "{}: shape {} has no voxel in sampler.region; widen the region, or exclude subject {}",
         reference(subject).volume().name(), shape_text(subject.shape), subject.id);
  }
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

void Catalog::check_agreement(const Subject& subject) const {
  for (size_t i = 0; i < subject.sources.size(); ++i) {
    const Source& source = subject.sources[i];
    const SourceArray& model = spec_.sources[i].is_companion ? source.arrays.front() : reference(subject);
    for (const SourceArray& array : source.arrays) {
      if (array.spatial_shape() == model.spatial_shape()) continue;
      fail(ErrorCode::kData, "{}: shape {} differs from {} ({}); fix the pair or exclude subject {}{}",
           array.volume().name(), shape_text(array.spatial_shape()), model.volume().name(),
           shape_text(model.spatial_shape()), subject.id,
           spec_.every_axis_is_spatial ? ", or give one source companion: true" : "");
    }
    const Source& first = subjects_.front().sources[i];
    if (model.spatial_shape().rank() != first.arrays.front().spatial_shape().rank()) {
      fail(ErrorCode::kData, "{}: has {} axes, but {} has {}; give every subject the same, or exclude subject {}",
           source.arrays.front().volume().name(), model.spatial_shape().rank(), first.arrays.front().volume().name(),
           first.arrays.front().spatial_shape().rank(), subject.id);
    }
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
