#include <filesystem>
#include <map>

#include "base/error.h"
#include "base/url.h"
#include "cache/remote_files.h"
#include "catalog/selection.h"
#include "catalog/source_files.h"
#include "catalog/table_folder.h"
#include "json_output.h"
#include "local.h"
#include "patchfeed/v1/spec.pb.h"
#include "progress_bar.h"

namespace patchfeed::cli {
namespace {

namespace fs = std::filesystem;

std::string top_folder(const CacheFolder& folder) { return fs::path(folder.path()).parent_path(); }

// Visits the copies of data and then the tables, each with its folder.
template <typename Visit>
void for_each_entry(Storage& storage, const Visit& visit) {
  const CacheFolder& copies = storage.disk_cache.folder();
  copies.for_each([&](const CacheFolder::Item& item) { visit(copies, item); });
  const TableFolder tables(storage);
  for (const TableFolder::Item& item : tables.list()) visit(tables, item);
}

bool is_spec(const fs::path& path) {
  return path.extension() == ".yaml" || path.extension() == ".yml" ||
         (path.extension() == ".json" && path.filename() != "zarr.json");
}

// An array, and the source that makes a label of it or of its like.
struct SourceFile {
  ArrayName name;
  std::shared_ptr<const SourceSpec> source = std::make_shared<const SourceSpec>();
};
using SourceFiles = std::map<std::string, SourceFile>;

// Raw sources are left out: they are read in place.
void add_arrays(Storage& storage, const CatalogSpec& catalog, SourceFiles& arrays) {
  const Selection subjects = list_subjects(
      storage, catalog, [] {}, [](const Problem&) {});
  for (const SourceSpec& source : catalog.sources) {
    const auto shared = std::make_shared<const SourceSpec>(source);
    for (int64_t i = 0; i < subjects.size() && !source.raw; ++i) {
      const Selected subject = subjects.at(i);
      for (const std::string& pattern : source.paths) {
        const Located file = locate(storage.roots, pattern, subject.id, subject.keys);
        if (!file.is_absent) arrays.emplace(file.name.text(), SourceFile{file.name, shared});
      }
    }
  }
}

// All that the paths match, in the spec and in its parts. `outer` is the choice of subjects that a part inherits.
void add_arrays(Storage& storage, const v1::StreamSpec& spec, const v1::SubjectChoice& outer, SourceFiles& arrays) {
  CatalogSpec catalog;
  for (const auto& [name, given] : spec.sources()) {
    if (given.has_raw() || given.path().empty()) continue;
    SourceSpec& source = catalog.sources.emplace_back(SourceSpec{name, {given.path().begin(), given.path().end()}});
    source.is_optional = given.optional();
    source.aligned = given.aligned();
    if (std::ranges::any_of(source.paths, has_class)) source.classes = {given.classes().begin(), given.classes().end()};
  }
  std::ranges::sort(catalog.sources, {}, &SourceSpec::name);
  const v1::SubjectChoice& choice = spec.has_subjects() ? spec.subjects() : outer;
  const auto may_name_columns = [](const SourceSpec& source) {
    return std::ranges::any_of(source.paths, [](const std::string& path) { return has_id(with_id(path, "")); });
  };
  if (std::ranges::any_of(catalog.sources, may_name_columns)) {
    catalog.selection.manifest = choice.manifest();
    catalog.selection.where = {choice.where().begin(), choice.where().end()};
    catalog.selection.deal.column = choice.deal();
  }
  if (!catalog.sources.empty()) add_arrays(storage, catalog, arrays);
  for (const auto& [name, part] : spec.parts()) add_arrays(storage, part, choice, arrays);
}

std::vector<SourceFile> arrays_of_spec(Storage& storage, const std::string& path, const std::string& part) {
  SourceFiles by_text;
  if (part.empty()) {
    add_arrays(storage, read_spec(path), {}, by_text);
  } else {
    add_arrays(storage, read_job(path, part).catalog, by_text);
  }
  std::vector<SourceFile> arrays;
  arrays.reserve(by_text.size());
  for (auto& [text, file] : by_text) arrays.push_back(std::move(file));
  return arrays;
}

std::vector<SourceFile> arrays_named(Storage& storage, const std::vector<std::string>& paths, const std::string& part) {
  std::vector<SourceFile> arrays;
  for (const std::string& path : paths) {
    // Absolute, as a daemon would name it in the listing.
    const ArrayName name = ArrayName::parse(absolute_path(path));
    if (!name.inner.empty()) {
      arrays.push_back({name});
    } else if (is_spec(path)) {
      std::ranges::move(arrays_of_spec(storage, path, part), std::back_inserter(arrays));
    } else {
      for (const std::string& inner : list_arrays(storage, name.file)) arrays.push_back({{name.file, inner}});
    }
  }
  return arrays;
}

// Reading it brings its pages into the disk cache.
void fetch_whole(const Volume& volume, Storage& storage) {
  const ArrayInfo& info = volume.info();
  const int64_t elements = storage.remote_files->prefetch_bytes() / 2 / size_of(info.encoding.dtype);
  Reader reader(IoMode::kPread);
  for_each_tile({Coords::filled(info.shape.rank(), 0), info.shape}, slab_shape(info.shape, elements),
                [&](const Box& tile) {
                  volume.read_ahead(tile);
                  volume.read(tile, reader, [](const View&) {});
                });
}

}  // namespace

void cache_list(const CacheCommandFlags& flags) {
  Storage storage(storage_options(flags.cache));
  const CacheFolder& folder = storage.disk_cache.folder();
  std::map<std::pair<std::string, std::string>, int64_t> sizes;  // by source and kind
  int64_t total = 0;
  for_each_entry(storage, [&](const auto& holder, const auto& item) {
    sizes[{holder.label_of(item), item.kind}] += item.size;
    total += item.size;
  });
  if (!flags.json) {
    for (const auto& [key, size] : sizes) {
      fmt::print("{:>10}  {:<7} {}\n", bytes_text(size), printable(key.second),
                 key.first.empty() ? "?" : printable(key.first));
    }
    fmt::print("{:>10}  in {}\n", bytes_text(total), printable(top_folder(folder)));
    return;
  }
  Json entries = Json::array();
  for (const auto& [key, size] : sizes) {
    entries.push_back({{"source", text_or_null(key.first)}, {"kind", key.second}, {"bytes", size}});
  }
  print_json({{"folder", top_folder(folder)}, {"bytes", total}, {"entries", entries}});
}

void cache_warm(const CacheCommandFlags& flags) {
  Storage storage(storage_options(flags.cache));
  const std::vector<SourceFile> arrays = arrays_named(storage, flags.paths, flags.part);
  const Budget::Share base =
      storage.budget.reserve(resident_set().now + 8 * kMiB + 2 * kKiB * std::ssize(arrays), "warming");
  const auto fail_to_fit = [&](const Volume& volume) {
    fail(ErrorCode::kResources,
         "{}: does not fit the disk cache in {} (quota {}) beside the arrays before it; raise --cache-size, or give a "
         "--cache-dir that is writable and has room",
         volume.name(), top_folder(storage.disk_cache.folder()), bytes_text(storage.disk_cache.quota()));
  };
  // They stay open, so that later ones do not evict earlier ones.
  storage.disk_cache.folder().keep_open_entries();
  std::vector<std::shared_ptr<Volume>> volumes;
  ProgressBar bar;
  int64_t cached_bytes = 0;
  int64_t in_place = 0;
  const auto open = [&](const ArrayName& name) -> std::shared_ptr<Volume> { return open_volume(storage, name); };
  for (const SourceFile& file : arrays) {
    bar.show("warming", std::ssize(volumes), std::ssize(arrays));
    Volume& volume = *volumes.emplace_back(open_source_volume(storage, *file.source, file.name, open));
    const bool is_remote = is_url(volume.name());
    if (volume.info().access == Access::kInPlace && !is_remote) {
      ++in_place;
      continue;
    }
    const int64_t per_thread = Volume::kPrepareBytes + volume.working_bytes();
    const int64_t threads = std::clamp<int64_t>(storage.budget.unreserved() / 2 / per_thread, 1,
                                                is_remote ? RemoteFiles::kRequestsAtOnce : usable_cpus());
    const Budget::Share share = storage.budget.reserve(threads * per_thread, "warming " + volume.name());
    if (!volume.prepare([] {}) || !volume.warm(static_cast<int>(threads), [] {})) fail_to_fit(volume);
    cached_bytes += volume.info().checked_bytes(volume.name());
    if (volume.info().access != Access::kInPlace) continue;
    if (cached_bytes > storage.disk_cache.quota()) fail_to_fit(volume);
    fetch_whole(volume, storage);
  }
  bar.clear();
  if (flags.json)
    return print_json({{"cached", std::ssize(volumes) - in_place}, {"bytes", cached_bytes}, {"in_place", in_place}});
  fmt::print("arrays cached: {} ({}); read in place: {}\n", std::ssize(volumes) - in_place, bytes_text(cached_bytes),
             in_place);
}

void cache_clear(const CacheCommandFlags& flags) {
  Storage storage(storage_options(flags.cache));
  const CacheFolder& folder = storage.disk_cache.folder();
  int64_t freed = 0;
  for_each_entry(storage, [&](const auto& holder, const auto& item) {
    if (!holder.remove(item)) {
      fail(ErrorCode::kAccess, "{}: cannot remove: {}; run this as the cache's owner", holder.path_of(item.name),
           errno_text());
    }
    freed += item.size;
  });
  if (flags.json) return print_json({{"folder", top_folder(folder)}, {"bytes", freed}});
  fmt::print("removed {} from {}\n", bytes_text(freed), printable(top_folder(folder)));
}

}  // namespace patchfeed::cli
