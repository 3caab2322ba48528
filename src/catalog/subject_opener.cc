#include "catalog/subject_opener.h"

#include "base/error.h"
#include "cache/stamp.h"
#include "catalog/alignment.h"
#include "catalog/discovery.h"
#include "catalog/source_files.h"
#include "catalog/viewpoint.h"
#include "formats/formats.h"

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

std::shared_ptr<Volume> open_array(Storage& storage, const SourceSpec& source, const ArrayName& name) {
  return open_source_volume(storage, source, name, [&](const ArrayName& one) -> std::shared_ptr<Volume> {
    return source.raw ? open_raw_volume(storage, one, *source.raw) : open_volume(storage, one);
  });
}

// A file that only a manifest calls for may never have existed.
std::shared_ptr<Volume> open_listed(Storage& storage, const SourceSpec& source, const ArrayName& name,
                                    const std::string& manifest, const std::string& id) try {
  return open_array(storage, source, name);
} catch (const Error& error) {
  if (manifest.empty() || error.code() != ErrorCode::kData) throw;
  const FileTable::Entry entry = storage.files.look_at(name.file);
  if (!entry.is_absent() || entry.is_dangling_link) throw;
  fail(ErrorCode::kData,
       "{}: no such file, though {} lists subject {}; add the file, delete that row, or name it in subjects.exclude",
       name.file, manifest, id);
}

bool file_says_label(Storage& storage, const SourceSpec& source, const std::vector<Selected>& subjects) {
  bool is_label = false;
  for (int64_t i = 0; i < std::min(std::ssize(subjects), kMostTriesForKind); ++i) {
    const ArrayName name = locate(storage.roots, source.paths.front(), subjects[i].id, subjects[i].keys).name;
    if (attempt(
            {}, [](const Problem&) {}, [&] { is_label = open_array(storage, source, name)->info().is_label; }))
      break;
  }
  return is_label;
}

Problem error_in(const std::string& path, std::string_view kind, const std::string& subject, std::string message = "") {
  return {Problem::Severity::kError, kind, path, subject, std::move(message)};
}

// Reports those whose shape is not the commonest, and keeps the others. False if there were any.
bool keep_commonest_shape(std::vector<Placed>& arrays, const CatalogSpec& spec, const std::string& subject,
                          ProblemSink sink) {
  const auto shape_of = [](const Placed& placed) { return placed.array->spatial_shape(); };
  const auto company = [&](const Placed& placed) { return std::ranges::count(arrays, shape_of(placed), shape_of); };
  if (arrays.empty() || company(arrays.front()) == std::ssize(arrays)) return true;
  const Placed model = *std::ranges::max_element(arrays, {}, company);
  const auto differs = [&](const Placed& placed) { return shape_of(placed) != shape_of(model); };
  for (const Placed& placed : arrays) {
    if (!differs(placed)) continue;
    const std::string& name = placed.array->volume().name();
    sink(error_in(name, "shape", subject,
                  fmt::format("{}: shape {} differs from {} ({}); fix the pair or exclude subject {}{}", name,
                              shape_text(shape_of(placed)), model.array->volume().name(), shape_text(shape_of(model)),
                              subject, spec.every_axis_is_spatial ? ", or give one source companion: true" : "")));
  }
  std::erase_if(arrays, differs);
  return false;
}

}  // namespace

SubjectOpener::SubjectOpener(Storage& storage, const CatalogSpec& spec, ProblemSink sink, Stamps stamps)
    : storage_(storage), spec_(spec), stamps_(stamps) {
  std::optional<StampRecorder> files;
  if (stamps_ == Stamps::kYes) files.emplace();
  for (const SourceSpec& source : spec.sources) {
    for (const std::string& path : source.paths) {
      if (has_id(path)) continue;
      std::shared_ptr<Volume>& volume = common_[&path];
      const ArrayName name = locate(storage.roots, path, "", "").name;
      attempt(error_in(name.text(), "unreadable", ""), sink, [&] { volume = open_array(storage, source, name); });
    }
  }
  if (files) common_stamp_ = files->stamp();
}

std::vector<Volume*> SubjectOpener::common_volumes() const {
  std::vector<Volume*> volumes;
  for (const auto& [path, volume] : common_) {
    if (volume) volumes.push_back(volume.get());
  }
  return volumes;
}

std::vector<Volume*> SubjectOpener::volumes_of(const Subject& subject, bool with_common) const {
  const std::vector<Volume*> left_out = with_common ? std::vector<Volume*>() : common_volumes();
  std::vector<Volume*> volumes;
  for (const Source& source : subject.sources) {
    for (const SourceArray& array : source.arrays) {
      Volume* const volume = &array.volume();
      if (std::ranges::count(volumes, volume) + std::ranges::count(left_out, volume) == 0) volumes.push_back(volume);
    }
  }
  return volumes;
}

bool SubjectOpener::open(Subject& subject, ProblemSink sink, const std::vector<std::string>& missing) const {
  std::optional<StampRecorder> files;
  if (stamps_ == Stamps::kYes) files.emplace();
  bool complete = true;
  for (const SourceSpec& source : spec_.sources) complete &= open_source(source, subject, sink, missing);
  if (complete) stand_in_for_absent(subject, spec_, reference_of(spec_, subject));
  if (files) subject.stamp = common_stamp_ + files->stamp();
  return check_grid(subject, sink) && complete;
}

bool SubjectOpener::open_source(const SourceSpec& spec, Subject& subject, ProblemSink sink,
                                const std::vector<std::string>& missing) const {
  Source& source = subject.sources.emplace_back();
  for (const std::string& path : spec.paths) {
    const Located located = locate(storage_.roots, path, subject.id, subject.keys);
    const ArrayName& name = located.name;
    source.is_absent = located.is_absent;
    std::shared_ptr<Volume> volume;
    if (!has_id(path)) {
      volume = common_.at(&path);
    } else if (std::ranges::count(missing, name.text()) == 0) {
      attempt(error_in(name.text(), "unreadable", subject.id), sink,
              [&] { volume = open_listed(storage_, spec, name, spec_.selection.manifest, subject.id); });
    }
    if (!volume) continue;
    if (volume->info().is_label && !spec.is_label && !spec.states_kind) {
      sink(error_in(volume->name(), "kind", subject.id,
                    fmt::format("{}: its header calls it a label, unlike the first file of sources.{}; give that "
                                "source kind: label, or kind: image",
                                volume->name(), spec.name)));
    }
    const int64_t first_channel = source.arrays.empty() ? 0 : source.channels();
    attempt(error_in(volume->name(), "axes", subject.id), sink,
            [&] { source.arrays.emplace_back(volume, spec, spec_, first_channel); });
  }
  if (source.arrays.size() != spec.paths.size()) return false;
  return spec.channels.empty() || attempt(error_in(source.arrays.back().volume().name(), "axes", subject.id), sink,
                                          [&] { source = with_channels(source, spec); });
}

bool SubjectOpener::check_grid(const Subject& subject, ProblemSink sink) const {
  const auto is_shared = [&](const SourceArray& array) {
    const auto holds = [&](const auto& entry) { return entry.second.get() == &array.volume(); };
    return is_named_by_id(spec_.sources) && std::ranges::any_of(common_, holds);
  };
  bool agrees = true;
  std::vector<Placed> on_grid;
  for (size_t i = 0; i < subject.sources.size(); ++i) {
    const SourceSpec& source = spec_.sources[i];
    if (subject.sources[i].is_absent) continue;
    std::vector<Placed> own;
    for (const SourceArray& array : subject.sources[i].arrays) own.push_back({&array, &source, is_shared(array)});
    if (source.is_companion) {
      agrees &= keep_commonest_shape(own, spec_, subject.id, sink);
    } else {
      on_grid.insert(i == reference_source(spec_.sources) ? on_grid.begin() : on_grid.end(), own.begin(), own.end());
    }
  }
  agrees &= keep_commonest_shape(on_grid, spec_, subject.id, sink);
  check_alignment(on_grid, spec_, subject.id, sink);
  return agrees;
}

bool SubjectOpener::settle(Subject& subject, const Subject& model, ProblemSink sink) const {
  bool is_like = true;
  for (size_t i = 0; i < subject.sources.size(); ++i) {
    const Source& source = subject.sources[i];
    const Source& usual = model.sources[i];
    const int rank = source.arrays.front().spatial_shape().rank();
    if (const int usual_rank = usual.arrays.front().spatial_shape().rank(); rank != usual_rank) {
      const std::string& name = source.arrays.front().volume().name();
      sink(error_in(name, "axes", subject.id,
                    fmt::format("{}: has {} axes, but {} has {}; give every subject the same, or exclude subject {}",
                                name, rank, usual.arrays.front().volume().name(), usual_rank, subject.id)));
      return false;
    }
    if (source.channels() == usual.channels()) continue;
    const std::string& name = source.arrays.back().volume().name();
    sink(error_in(
        name, "axes", subject.id,
        fmt::format("{}: has {} channels, but {} has {}; give every subject the same, or set sources.{}.axes", name,
                    source.channels(), usual.arrays.back().volume().name(), usual.channels(), spec_.sources[i].name)));
    is_like = false;
  }
  return is_like && attempt(error_in(reference_of(spec_, subject).volume().name(), "geometry", subject.id), sink,
                            [&] { settle_geometry(subject); });
}

void SubjectOpener::settle_geometry(Subject& subject) const {
  const SourceArray& reference = reference_of(spec_, subject);
  const Viewpoint viewpoint = viewpoint_of(reference, spec_.sources[reference_source(spec_.sources)], spec_);
  const Coords own_shape = reference.own_shape();
  for (size_t i = 0; i < subject.sources.size(); ++i) {
    if (spec_.sources[i].is_companion) continue;
    for (SourceArray& array : subject.sources[i].arrays) array.see_from(viewpoint, own_shape, {});
  }
  subject.shape = viewpoint.shape;
  subject.grid = reference.grid();
  subject.region = Box::whole(subject.shape);
  if (spec_.region.rank() > 0) subject.region = intersect(subject.region, spec_.region);
  subject.sampled = subject.region;
  if (subject.region.empty()) {
    fail(ErrorCode::kData, "{}: shape {} has no voxel in sampler.region; widen the region, or exclude subject {}",
         reference.volume().name(), shape_text(subject.shape), subject.id);
  }
}

void settle_sources(Storage& storage, CatalogSpec& spec, const std::vector<Selected>& subjects) {
  for (SourceSpec& source : spec.sources) {
    if (!source.states_kind) source.is_label = file_says_label(storage, source, subjects);
    if (!source.remap.empty() && !source.is_label) {
      fail(ErrorCode::kSpec, "sources.{}.remap: is for labels; add kind: label", source.name);
    }
  }
  const SourceSpec& reference = spec.sources[reference_source(spec.sources)];
  for (const SourceSpec& source : spec.sources) {
    if (source.spacing.empty() || source.spacing == reference.spacing) continue;
    fail(ErrorCode::kSpec, "sources.{}.spacing: a subject has the spacing of sources.{}; state it there", source.name,
         reference.name);
  }
}

int64_t bytes_per_subject(const CatalogSpec& spec, std::string_view id) {
  auto bytes = static_cast<int64_t>(sizeof(Subject) + spec.selection.columns.size() * sizeof(double));
  for (const SourceSpec& source : spec.sources) {
    bytes += static_cast<int64_t>(source.channels.size() * sizeof(SourceArray) +
                                  source.paths.size() * source.remap.size() * sizeof(Relabel));
    for (const std::string& path : source.paths) {
      const int64_t files = has_class(path) ? std::ssize(source.classes) + 1 : 1;
      bytes += files * (kBytesPerArray + kPathCopies * (std::ssize(path) + std::ssize(id)));
    }
  }
  return bytes;
}

void require_id_in_paths(const CatalogSpec& spec, int64_t subjects) {
  if (is_named_by_id(spec.sources) || subjects <= 1) return;
  fail(ErrorCode::kSpec, "subjects: names {} subjects, but no path has {{id}}; put it where they differ", subjects);
}

Budget::Share reserve_subjects(Budget& budget, const CatalogSpec& spec, const std::vector<Selected>& subjects) {
  require_id_in_paths(spec, std::ssize(subjects));
  return budget.reserve(bytes_per_subject(spec, subjects.back().id) * std::ssize(subjects),
                        fmt::format("a list of {} subjects", subjects.size()));
}

// With `whole`, only now can the keys that have an entry for each axis be checked.
void settle_rank(CatalogSpec& spec, const Subject& model) {
  const SourceArray& reference = reference_of(spec, model);
  spec.spatial_rank = reference.spatial_shape().rank();
  const auto check = [&](const std::string& key, int64_t axes) {
    if (axes == 0 || axes == spec.spatial_rank) return;
    fail(ErrorCode::kSpec, "{}: has {} axes, but {} has {} spatial ones; give an entry for each", key, axes,
         reference.volume().name(), spec.spatial_rank);
  };
  check("transpose", std::ssize(spec.transpose));
  check("spacing", std::ssize(spec.spacing));
  check("sampler.region", spec.region.rank());
  for (const SourceSpec& source : spec.sources)
    check("sources." + source.name + ".spacing", std::ssize(source.spacing));
}

}  // namespace patchfeed
