#include <filesystem>
#include <map>

#include "base/error.h"
#include "base/url.h"
#include "cache/remote_files.h"
#include "catalog/selection.h"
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

// Raw sources are left out: they are read in place.
void add_arrays(Storage& storage, const std::vector<SourceSpec>& sources, const std::vector<std::string>& ids,
                std::map<std::string, ArrayName>& arrays) {
  for (const std::string& id : ids) {
    for (const SourceSpec& source : sources) {
      for (const std::string& pattern : source.paths) {
        const ArrayName name = fill_in(storage.roots, pattern, id);
        if (!source.raw) arrays.emplace(name.text(), name);
      }
    }
  }
}

// All that the paths match, in the spec and in its parts.
void add_arrays(Storage& storage, const v1::StreamSpec& spec, std::map<std::string, ArrayName>& arrays) {
  std::vector<SourceSpec> sources;
  for (const auto& [name, source] : spec.sources()) {
    if (!source.has_raw() && !source.path().empty())
      sources.push_back({name, {source.path().begin(), source.path().end()}});
  }
  std::ranges::sort(sources, {}, &SourceSpec::name);
  if (!sources.empty()) add_arrays(storage, sources, discover_subjects(storage, sources, [] {}), arrays);
  for (const auto& [name, part] : spec.parts()) add_arrays(storage, part, arrays);
}

std::vector<ArrayName> arrays_of_spec(Storage& storage, const std::string& path, const std::string& part) {
  std::map<std::string, ArrayName> by_text;
  if (part.empty()) {
    add_arrays(storage, read_spec(path), by_text);
  } else {
    const CatalogSpec catalog = read_job(path, part).catalog;
    std::vector<std::string> ids;
    for (Selected& one : select_subjects(
             storage, catalog, [] {}, [](const Problem&) {}))
      ids.push_back(std::move(one.id));
    add_arrays(storage, catalog.sources, ids, by_text);
  }
  std::vector<ArrayName> arrays;
  arrays.reserve(by_text.size());
  for (auto& [text, name] : by_text) arrays.push_back(std::move(name));
  return arrays;
}

std::vector<ArrayName> arrays_named(Storage& storage, const std::vector<std::string>& paths, const std::string& part) {
  std::vector<ArrayName> arrays;
  for (const std::string& path : paths) {
    // Absolute, as a daemon would name it in the listing.
    const ArrayName name = ArrayName::parse(absolute_path(path));
    if (!name.inner.empty()) {
      arrays.push_back(name);
    } else if (is_spec(path)) {
      std::ranges::move(arrays_of_spec(storage, path, part), std::back_inserter(arrays));
    } else {
      for (const std::string& inner : list_arrays(storage, name.file)) arrays.push_back({name.file, inner});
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
  const std::vector<ArrayName> arrays = arrays_named(storage, flags.paths, flags.part);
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
  std::vector<std::unique_ptr<Volume>> volumes;
  ProgressBar bar;
  int64_t cached_bytes = 0;
  int64_t in_place = 0;
  for (const ArrayName& name : arrays) {
    bar.show("warming", std::ssize(volumes), std::ssize(arrays));
    Volume& volume = *volumes.emplace_back(open_volume(storage, name));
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
