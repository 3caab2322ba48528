#include "catalog/subject_opener.h"

#include "base/error.h"
#include "cache/stamp.h"
#include "catalog/alignment.h"
#include "catalog/axes.h"
#include "catalog/coverage.h"
#include "catalog/discovery.h"
#include "catalog/reference.h"
#include "catalog/source_files.h"
#include "catalog/value_limits.h"
#include "catalog/viewpoint.h"
#include "formats/drawing.h"
#include "formats/formats.h"
#include "formats/masked_volume.h"
#include "formats/recoded_volume.h"

namespace patchfeed {
namespace {

// An array's volume, files and index handle, besides the copies of its path that they hold.
constexpr int64_t kBytesPerArray = sizeof(SourceArray) + sizeof(ArrayInfo) + kKiB;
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

std::shared_ptr<Volume> open_plain(Storage& storage, const SourceSpec& source, const ArrayName& name) {
  std::unique_ptr<Volume> volume =
      source.raw ? open_raw_volume(storage, name, *source.raw) : open_volume(storage, name);
  if (source.is_label) volume = as_label(std::move(volume));
  if (source.nodata || source.heeds_file_nodata)
    volume = mark_missing(std::move(volume), source.nodata, !source.is_label);
  return with_value_limits(std::move(volume), source);
}

std::shared_ptr<Volume> open_array(Storage& storage, const SourceSpec& source, const ArrayName& name) {
  return open_source_volume(storage, source, name,
                            [&](const ArrayName& one) { return open_plain(storage, source, one); });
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

// Up to the first that is not as the pyramid says, since the array itself can do without them.
std::vector<std::shared_ptr<Volume>> open_levels(Storage& storage, const SourceSpec& source, const Volume& volume,
                                                 const std::string& subject, ProblemSink sink) {
  std::vector<std::shared_ptr<Volume>> levels;
  if (!source.reads_levels) return levels;
  const auto warn = [&](Problem problem) {
    problem.severity = Problem::Severity::kWarning;
    problem.message += " (until then, finer levels are read in its place)";
    sink(std::move(problem));
  };
  for (const Level& level : volume.info().levels) {
    const auto open = [&] {
      std::shared_ptr<Volume> opened = open_plain(storage, source, level.name);
      if (opened->info().shape != level.shape || Box::whole(level.shape).empty()) {
        fail(ErrorCode::kData, "{}: shape {} does not suit its pyramid; write that again", opened->name(),
             shape_text(opened->info().shape));
      }
      levels.push_back(std::move(opened));
    };
    if (!attempt({Problem::Severity::kWarning, "unreadable", level.name.text(), subject}, warn, open)) break;
  }
  return levels;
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

Candidate candidate_in(Storage& storage, const CatalogSpec& spec, const SourceSpec& source, const Selected& subject) {
  Candidate candidate;
  attempt(
      {}, [](const Problem&) {},
      [&] {
        Source stack;
        for (const std::string& path : source.paths) {
          const std::shared_ptr<Volume> volume =
              open_array(storage, source, locate(storage.roots, path, subject.id, subject.keys).name);
          if (lacks_grid(*volume)) return;
          // A still beside a time-lapse states fewer lengths than the stream has axes.
          if (spec.spatial_rank > 0 && !source.spacing.empty() && std::ssize(source.spacing) != spec.spatial_rank)
            return;
          stack.arrays.emplace_back(volume, source, spec, stack.arrays.empty() ? 0 : stack.channels());
        }
        if (!source.channels.empty()) stack = with_channels(stack, source);
        candidate = {stack.arrays[best_array(stack, source, spec)], source, spec};
      });
  return candidate;
}

size_t find_reference(Storage& storage, const CatalogSpec& spec, const std::vector<Selected>& subjects) {
  const auto choose = [&](const std::vector<Selected>& among) {
    return choose_reference(spec, std::min(std::ssize(among), kMostTriesForKind), [&](size_t source, int64_t nth) {
      return candidate_in(storage, spec, spec.sources[source], among[nth]);
    });
  };
  const ReferenceChoice choice = choose(subjects);
  if (choice.is_plain || spec.selection.part.empty()) return choice.source;
  // All parts must come to the same one.
  CatalogSpec whole = spec;
  whole.selection.part.clear();
  std::vector<Unpaired> unpaired;
  return choose(list_subjects(
                    storage, whole, [] {}, [](const Problem&) {}, &unpaired)
                    .first(kMostTriesForKind))
      .source;
}

// A label that ends early may be a truncated file, and its fill would pass for background.
void require_coverage(const Subject& subject, const CatalogSpec& spec, size_t number, ProblemSink sink) {
  const SourceSpec& source = spec.sources[number];
  if (!source.is_label || !source.lacks_fill || source.is_within || source.is_companion) return;
  const SourceArray& reference = reference_of(spec, subject);
  for (const SourceArray& array : subject.sources[number].arrays) {
    if (!falls_short(array, subject.sampled) || array.volume().info().is_cropped ||
        array.own_shape() == reference.own_shape())
      continue;
    const std::string& name = array.volume().name();
    sink(
        error_in(name, "coverage", subject.id,
                 fmt::format("{}: with shape {}, it covers only {} of {} ({}); if it is not truncated, give its fields "
                             "a fill for the rest, such as 255 or 0, or set sampler.within: {}",
                             name, shape_text(array.own_shape()), coverage_text(array, subject.sampled),
                             reference.volume().name(), shape_text(reference.own_shape()), source.name)));
  }
}

void confine_windows(Subject& subject, const CatalogSpec& spec) {
  subject.sampled = subject.region;
  for (size_t i = 0; i < subject.sources.size(); ++i) {
    if (!spec.sources[i].is_within) continue;
    for (const SourceArray& array : subject.sources[i].arrays) {
      subject.sampled = covered_part(array, subject.sampled);
      if (!subject.sampled.empty()) continue;
      fail(ErrorCode::kData, "{}: covers no voxel of the region, so sampler.within leaves nothing; exclude subject {}",
           array.volume().name(), subject.id);
    }
  }
}

}  // namespace

SubjectOpener::SubjectOpener(Storage& storage, const CatalogSpec& spec, ProblemSink sink, Stamps stamps)
    : storage_(storage), spec_(spec), stamps_(stamps) {
  std::optional<StampRecorder> files;
  if (stamps_ == Stamps::kYes) files.emplace();
  for (const SourceSpec& source : spec.sources) {
    for (const std::string& path : source.paths) {
      if (has_id(path)) continue;
      Pyramid& pyramid = common_[&path];
      const ArrayName name = locate(storage.roots, path, "", "").name;
      attempt(error_in(name.text(), "unreadable", ""), sink,
              [&] { pyramid.volume = open_array(storage, source, name); });
      if (pyramid.volume) pyramid.levels = open_levels(storage, source, *pyramid.volume, "", sink);
    }
  }
  if (files) common_stamp_ = files->stamp();
}

std::vector<Volume*> SubjectOpener::common_volumes() const {
  std::vector<Volume*> volumes;
  for (const auto& [path, pyramid] : common_) {
    if (pyramid.volume) volumes.push_back(pyramid.volume.get());
    for (const std::shared_ptr<Volume>& level : pyramid.levels) volumes.push_back(level.get());
  }
  return volumes;
}

std::vector<Volume*> SubjectOpener::volumes_of(const Subject& subject, bool with_common) const {
  const std::vector<Volume*> left_out = with_common ? std::vector<Volume*>() : common_volumes();
  std::vector<Volume*> volumes;
  const auto add = [&](const SourceArray& array) {
    Volume* const volume = &array.volume();
    if (std::ranges::count(volumes, volume) + std::ranges::count(left_out, volume) == 0) volumes.push_back(volume);
  };
  for (const Source& source : subject.sources) {
    for (const SourceArray& array : source.arrays) {
      add(array);
      std::ranges::for_each(array.levels(), add);
    }
  }
  return volumes;
}

int64_t SubjectOpener::further_bytes(const Subject& subject) const {
  int64_t bytes = 0;
  for (const Volume* volume : volumes_of(subject, false)) bytes += volume->info().held_bytes;
  for (const Source& source : subject.sources) {
    for (const SourceArray& array : source.arrays) {
      bytes += std::ssize(array.levels()) * (kBytesPerArray + kPathCopies * std::ssize(array.volume().name()));
    }
  }
  return bytes;
}

bool SubjectOpener::open(Subject& subject, ProblemSink sink, const std::vector<std::string>& missing) const {
  std::optional<StampRecorder> files;
  if (stamps_ == Stamps::kYes) files.emplace();
  subject.sources.resize(spec_.sources.size());
  // The others may need the reference's grid and axes.
  const size_t first = reference_source(spec_.sources);
  const bool has_reference = open_source(first, nullptr, subject, sink, missing);
  if (has_reference) subject.reference_array = best_array(subject.sources[first], spec_.sources[first], spec_);
  const SourceArray* reference = has_reference ? &reference_of(spec_, subject) : nullptr;
  bool complete = has_reference;
  for (size_t i = 0; i < spec_.sources.size(); ++i) {
    if (i != first) complete &= open_source(i, reference, subject, sink, missing);
  }
  if (files) subject.stamp = common_stamp_ + files->stamp();
  if (!has_reference) return false;
  if (complete) stand_in_for_absent(subject, spec_, *reference);
  return place(subject, sink) && complete;
}

SubjectOpener::Pyramid SubjectOpener::open_path(const SourceSpec& spec, const std::string& path, const Located& located,
                                                const std::string& id, ProblemSink sink) const {
  if (!has_id(path)) return common_.at(&path);
  Pyramid pyramid;
  attempt(error_in(located.name.text(), "unreadable", id), sink,
          [&] { pyramid.volume = open_listed(storage_, spec, located.name, spec_.selection.manifest, id); });
  if (pyramid.volume && !located.is_absent) pyramid.levels = open_levels(storage_, spec, *pyramid.volume, id, sink);
  return pyramid;
}

bool SubjectOpener::draw(const SourceSpec& spec, const SourceArray* reference, std::shared_ptr<Volume>& volume,
                         const std::string& id, ProblemSink sink) const {
  if (reference != nullptr) {
    return attempt(error_in(volume->name(), "alignment", id), sink,
                   [&] { volume = drawn_on(volume, reference->volume(), reference->spatial_axes()); });
  }
  if (!lacks_grid(*volume)) return true;
  if (&spec == &spec_.sources[reference_source(spec_.sources)]) {
    sink(error_in(volume->name(), "geometry", id,
                  volume->name() + ": holds outlines, which have no grid of their own; add their image as a source, "
                                   "and let that be the reference"));
  }
  return false;
}

bool SubjectOpener::open_source(size_t number, const SourceArray* reference, Subject& subject, ProblemSink sink,
                                const std::vector<std::string>& missing) const {
  const SourceSpec& spec = spec_.sources[number];
  Source& source = subject.sources[number];
  for (const std::string& path : spec.paths) {
    const Located located = locate(storage_.roots, path, subject.id, subject.keys);
    source.is_absent = located.is_absent;
    if (std::ranges::count(missing, located.name.text()) > 0) continue;
    Pyramid pyramid = open_path(spec, path, located, subject.id, sink);
    std::shared_ptr<Volume>& volume = pyramid.volume;
    if (!volume || (!source.is_absent && !draw(spec, reference, volume, subject.id, sink))) continue;
    if (volume->info().is_label && !spec.is_label && !spec.states_kind) {
      sink(error_in(volume->name(), "kind", subject.id,
                    fmt::format("{}: its header calls it a label, unlike the first file of sources.{}; give that "
                                "source kind: label, or kind: image",
                                volume->name(), spec.name)));
    }
    attempt(error_in(volume->name(), "axes", subject.id), sink, [&] {
      if (spec.above_column) {
        volume = mask_above(volume, spec, subject.numbers.at(*spec.above_column));
        pyramid.levels.clear();
      }
      const bool is_still = reference != nullptr &&
                            is_still_of(*volume, spec, *reference, spec_.sources[reference_source(spec_.sources)]);
      const int64_t first_channel = source.arrays.empty() ? 0 : source.channels();
      source.arrays.emplace_back(volume, spec, spec_, first_channel, is_still ? reference->own_shape()[0] : 0);
      for (const std::shared_ptr<Volume>& level : pyramid.levels) source.arrays.back().add_level(level);
    });
  }
  if (source.arrays.size() != spec.paths.size()) return false;
  return spec.channels.empty() ||
         attempt(error_in(source.arrays.back().volume().name(), "axes", subject.id), sink, [&] {
           source = {with_channels(source, spec).arrays, source.is_absent};
         });
}

bool SubjectOpener::place(Subject& subject, ProblemSink sink) const {
  const auto is_shared = [&](const SourceArray& array) {
    const auto holds = [&](const auto& entry) { return entry.second.volume.get() == &array.volume(); };
    return is_named_by_id(spec_.sources) && std::ranges::any_of(common_, holds);
  };
  bool agrees = true;
  std::vector<Placed> on_grid;
  size_t reference = 0;
  for (size_t i = 0; i < subject.sources.size(); ++i) {
    const SourceSpec& source = spec_.sources[i];
    std::vector<Placed> own;
    for (const SourceArray& array : subject.sources[i].arrays)
      own.push_back({&array, &source, is_shared(array), subject.sources[i].is_absent});
    if (i == reference_source(spec_.sources)) reference = on_grid.size() + subject.reference_array;
    if (source.is_companion) {
      agrees &= have_one_shape(own, subject.id, sink);
    } else {
      on_grid.insert(on_grid.end(), own.begin(), own.end());
    }
  }
  subject.placings = place_arrays(on_grid, reference, spec_, subject.id, sink);
  return agrees && !subject.placings.empty();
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
  const Problem lacks_geometry = error_in(reference_of(spec_, subject).volume().name(), "geometry", subject.id);
  if (!is_like || !attempt(lacks_geometry, sink, [&] { settle_geometry(subject); })) return false;
  for (size_t i = 0; i < subject.sources.size(); ++i) require_coverage(subject, spec_, i, sink);
  return true;
}

void SubjectOpener::settle_geometry(Subject& subject) const {
  const SourceArray& reference = reference_of(spec_, subject);
  const Viewpoint viewpoint = settle_viewpoint(subject, spec_);
  const Coords own_shape = reference.own_shape();
  const std::vector<VoxelMap> placings = std::exchange(subject.placings, {});
  for (size_t i = 0, next = 0; i < subject.sources.size(); ++i) {
    if (spec_.sources[i].is_companion) continue;
    for (SourceArray& array : subject.sources[i].arrays) array.see_from(viewpoint, own_shape, placings[next++]);
  }
  subject.grid = viewpoint.cut ? grid_under(onto_reference(viewpoint, own_shape), own_shape) : reference.grid();
  subject.region = Box::whole(subject.shape);
  if (spec_.region.rank() > 0) subject.region = intersect(subject.region, spec_.region);
  if (spec_.region.rank() > 0 && subject.region.empty()) {
    fail(ErrorCode::kData, "{}: shape {} has no voxel in sampler.region; widen the region, or exclude subject {}",
         reference.volume().name(), shape_text(subject.shape), subject.id);
  }
  confine_windows(subject, spec_);
}

void settle_sources(Storage& storage, CatalogSpec& spec, const std::vector<Selected>& subjects) {
  for (SourceSpec& source : spec.sources) {
    if (!source.states_kind) source.is_label = file_says_label(storage, source, subjects);
    if (!source.remap.empty() && !source.is_label) {
      fail(ErrorCode::kSpec, "sources.{}.remap: is for labels; add kind: label", source.name);
    }
  }
  if (std::ranges::none_of(spec.sources, &SourceSpec::is_reference)) {
    spec.sources[find_reference(storage, spec, subjects)].is_reference = true;
  }
  const SourceSpec& reference = spec.sources[reference_source(spec.sources)];
  for (const SourceSpec& source : spec.sources) {
    if (source.spacing.empty() || !source.offset.empty() || source.spacing == reference.spacing) continue;
    fail(ErrorCode::kSpec,
         "sources.{}.spacing: a subject has the spacing of sources.{}; state it there, or add an offset to give this "
         "source a grid of its own",
         source.name, reference.name);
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
  if (spec.spacing_axes.empty()) check("spacing", std::ssize(spec.spacing));
  check("sampler.region", spec.region.rank());
}

}  // namespace patchfeed
