#include "catalog/discovery.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "formats/formats.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kId = "{id}";

// The id that makes `pattern` equal `text`. Every {id} has the same value, so its length follows from the text's.
std::optional<std::string> match(const std::string& pattern, const std::string& text) {
  const size_t literal = with_id(pattern, "").size();
  const size_t uses = (pattern.size() - literal) / kId.size();
  if (uses == 0 || text.size() < literal + uses) return std::nullopt;
  std::string id = text.substr(pattern.find(kId), (text.size() - literal) / uses);
  if (id.find('/') != std::string::npos || with_id(pattern, id) != text) return std::nullopt;
  return id;
}

ArrayName expanded(const Roots& roots, const std::string& pattern) {
  ArrayName name = ArrayName::parse(pattern);
  name.file = roots.expand(name.file);
  return name;
}

// A dangling link counts, so that opening it reports it. So does anything that we may not look at.
bool is_present(const Roots& roots, const std::string& entry, const std::string& path) {
  std::error_code error;
  if (fs::status(roots.resolve(entry), error).type() == fs::file_type::not_found) return true;
  if (entry == path) return true;
  const fs::path folder = roots.resolve(fs::path(path).parent_path() / "");
  return fs::symlink_status(folder / fs::path(path).filename(), error).type() != fs::file_type::not_found;
}

std::set<std::string> ids_in_folder(Storage& storage, const std::string& pattern, Heartbeat heartbeat) {
  const size_t first_id = pattern.find(kId);
  const std::string folder = pattern.substr(0, pattern.rfind('/', first_id) + 1);
  const std::string component = pattern.substr(folder.size(), pattern.find('/', first_id) - folder.size());
  // Listing stops long before the names alone could break the budget.
  const auto max_ids = static_cast<size_t>(storage.budget.unreserved() / kKiB);
  std::set<std::string> ids;
  std::error_code error;
  fs::directory_iterator item(storage.roots.resolve(folder), error);
  for (; !error && item != fs::directory_iterator(); item.increment(error)) {
    heartbeat();
    const std::string name = item->path().filename();
    // As in a shell's glob; macOS leaves a "._" twin beside every file.
    if (name.starts_with('.') && !component.starts_with('.')) continue;
    const std::optional<std::string> id = match(component, name);
    if (id && is_present(storage.roots, folder + name, with_id(pattern, *id))) ids.insert(*id);
    if (ids.size() > max_ids) {
      fail(ErrorCode::kResources, "{}: over {} subjects do not fit the memory budget; raise --memory", pattern,
           max_ids);
    }
  }
  if (error) fail(ErrorCode::kData, "{}: cannot list the folder: {}; check the path", folder, error.message());
  return ids;
}

std::set<std::string> ids_in_container(Storage& storage, const ArrayName& pattern) {
  std::set<std::string> ids;
  std::vector<std::string> broken_links;
  for (const std::string& inner : list_arrays(storage, pattern.file, &broken_links)) {
    if (auto id = match(pattern.inner, inner)) ids.insert(std::move(*id));
  }
  // A broken link anywhere on the way counts, so that opening the subject reports it.
  for (const std::string& link : broken_links) {
    for (size_t end = pattern.inner.size(); end != 0; end = pattern.inner.rfind('/', end - 1)) {
      if (auto id = match(pattern.inner.substr(0, end), link)) ids.insert(std::move(*id));
    }
  }
  return ids;
}

struct Pattern {
  std::string source;
  ArrayName name;
  std::set<std::string> ids;
};

// Beside "{id}_seg.npy", the pattern "{id}.npy" does not mean the segmentations too.
void yield_to_more_specific(Pattern& general, const std::vector<Pattern>& patterns) {
  const std::string text = general.name.text();
  const bool by_file = has_id(general.name.file);
  for (const Pattern& other : patterns) {
    const std::string own = by_file ? general.name.file : text;
    const std::string specific = by_file ? other.name.file : other.name.text();
    if (with_id(specific, "").size() <= with_id(own, "").size()) continue;
    std::erase_if(general.ids, [&](const std::string& id) { return match(specific, with_id(own, id)).has_value(); });
  }
}

std::vector<Unpaired> find_unpaired(const std::vector<Pattern>& patterns, const std::set<std::string>& ids) {
  std::vector<Unpaired> all;
  for (const std::string& id : ids) {
    Unpaired one{id};
    for (const Pattern& pattern : patterns) {
      const bool present = pattern.ids.contains(id);
      if (present && !one.present.empty()) continue;
      (present ? one.present : one.missing.emplace_back()) = with_id(pattern.name.text(), id);
    }
    if (!one.missing.empty()) all.push_back(std::move(one));
  }
  return all;
}

std::string lone_subject_name(const std::vector<SourceSpec>& sources) {
  const auto precedence = [](const SourceSpec& source) { return std::pair(source.is_companion, source.is_label); };
  fs::path file = ArrayName::parse(std::ranges::min_element(sources, {}, precedence)->paths.front()).file;
  if (!file.has_filename()) file = file.parent_path();
  return (file.extension() == ".gz" ? file.stem() : file).stem();
}

}  // namespace

bool has_id(const std::string& pattern) { return pattern.find(kId) != std::string::npos; }

bool is_named_by_id(const std::vector<SourceSpec>& sources) {
  return std::ranges::any_of(sources, [](const SourceSpec& one) { return std::ranges::any_of(one.paths, has_id); });
}

std::string Unpaired::message() const {
  return fmt::format("{}: missing, so {} is unpaired; add it or move the other away", list_text(missing, 4), present);
}

ArrayName fill_in(const Roots& roots, const std::string& pattern, const std::string& id) {
  const ArrayName name = expanded(roots, pattern);
  return {with_id(name.file, id), with_id(name.inner, id)};
}

std::vector<std::string> discover_subjects(Storage& storage, const std::vector<SourceSpec>& sources,
                                           Heartbeat heartbeat, const std::vector<std::string>& excluded,
                                           std::vector<Unpaired>* unpaired) {
  std::vector<Pattern> patterns;
  for (const SourceSpec& source : sources) {
    for (const std::string& path : source.paths) {
      if (has_id(path)) patterns.push_back({source.name, expanded(storage.roots, path), {}});
    }
  }
  if (patterns.empty()) return {lone_subject_name(sources)};

  for (Pattern& pattern : patterns) {
    if (has_id(pattern.name.file)) {
      pattern.ids = ids_in_folder(storage, pattern.name.file, heartbeat);
    } else {
      pattern.ids = ids_in_container(storage, pattern.name);
    }
    yield_to_more_specific(pattern, patterns);
    if (pattern.ids.empty()) {
      fail(ErrorCode::kData, "{}: nothing matches; check sources.{}.path", pattern.name.text(), pattern.source);
    }
  }
  for (const std::string& id : std::set(excluded.begin(), excluded.end())) {
    size_t found = 0;
    for (Pattern& pattern : patterns) found += pattern.ids.erase(id);
    if (found == 0) fail(ErrorCode::kData, "subjects.exclude: there is no subject '{}'; correct or remove it", id);
  }
  std::set<std::string> ids;
  for (const Pattern& pattern : patterns) ids.insert(pattern.ids.begin(), pattern.ids.end());
  std::vector<Unpaired> found = find_unpaired(patterns, ids);
  if (unpaired != nullptr) {
    *unpaired = std::move(found);
  } else if (!found.empty()) {
    std::vector<std::string> names(found.size());
    std::ranges::transform(found, names.begin(), &Unpaired::id);
    fail(ErrorCode::kData, "{} (unpaired subjects: {})", found.front().message(), list_text(names, 8));
  }
  return {ids.begin(), ids.end()};
}

std::vector<std::string> unmatched_ids(Storage& storage, const std::vector<SourceSpec>& sources,
                                       std::vector<std::string> ids, Heartbeat heartbeat) {
  if (!is_named_by_id(sources)) std::erase(ids, lone_subject_name(sources));
  for (const SourceSpec& source : sources) {
    for (const std::string& path : source.paths) {
      if (ids.empty() || !has_id(path)) continue;
      const ArrayName pattern = expanded(storage.roots, path);
      const bool by_file = has_id(pattern.file);
      const std::set<std::string> inner = by_file ? std::set<std::string>() : ids_in_container(storage, pattern);
      std::erase_if(ids, [&](const std::string& id) {
        heartbeat();
        if (!by_file) return inner.contains(id);
        std::error_code error;
        return fs::status(storage.roots.resolve(with_id(pattern.file, id)), error).type() != fs::file_type::not_found;
      });
    }
  }
  return ids;
}

}  // namespace patchfeed
