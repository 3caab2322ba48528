#include "catalog/discovery.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "catalog/problem.h"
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

// Nothing if we may not look at it.
std::optional<FileTable::Entry> try_look(Storage& storage, const std::string& path) {
  std::optional<FileTable::Entry> entry;
  attempt(
      {}, [](const Problem&) {}, [&] { entry = storage.files.look_at(path); });
  return entry;
}

// A dangling link counts, so that opening it reports it. So does anything that we may not look at.
bool is_present(Storage& storage, const std::string& entry, const std::string& path) {
  if (entry == path) return true;
  const std::optional<FileTable::Entry> found = try_look(storage, path);
  if (!found || !found->is_absent() || found->is_dangling_link) return true;
  const std::optional<FileTable::Entry> folder = try_look(storage, entry);
  return !folder || folder->is_absent();
}

void add_ids_in_folder(Storage& storage, const std::string& pattern, Heartbeat heartbeat, NameList& ids) {
  const size_t first_id = pattern.find(kId);
  const std::string folder = pattern.substr(0, pattern.rfind('/', first_id) + 1);
  const std::string component = pattern.substr(folder.size(), pattern.find('/', first_id) - folder.size());
  storage.files.list(folder, [&](std::string_view listed) {
    heartbeat();
    const std::string name(listed);
    // As in a shell's glob; macOS leaves a "._" twin beside every file.
    if (name.starts_with('.') && !component.starts_with('.')) return;
    const std::optional<std::string> id = match(component, name);
    if (id && is_present(storage, folder + name, with_id(pattern, *id))) ids.add(*id);
  });
}

// Sorted.
NameList ids_of(Storage& storage, const ArrayName& pattern, Heartbeat heartbeat) {
  NameList ids(storage.budget, pattern.text());
  if (has_id(pattern.file)) {
    add_ids_in_folder(storage, pattern.file, heartbeat, ids);
    ids.sort();
    return ids;
  }
  std::vector<std::string> broken_links;
  for (const std::string& inner : list_arrays(storage, pattern.file, &broken_links)) {
    if (auto id = match(pattern.inner, inner)) ids.add(*id);
  }
  // A broken link anywhere on the way counts, so that opening the subject reports it.
  for (const std::string& link : broken_links) {
    for (size_t end = pattern.inner.size(); end != 0; end = pattern.inner.rfind('/', end - 1)) {
      if (auto id = match(pattern.inner.substr(0, end), link)) ids.add(*id);
    }
  }
  ids.sort_unique();
  return ids;
}

struct Pattern {
  std::string source;
  ArrayName name;
  NameList ids;
};

// Beside "{id}_seg.npy", the pattern "{id}.npy" does not mean the segmentations too.
void yield_to_more_specific(Pattern& general, const std::vector<Pattern>& patterns) {
  const std::string text = general.name.text();
  const bool by_file = has_id(general.name.file);
  for (const Pattern& other : patterns) {
    const std::string own = by_file ? general.name.file : text;
    const std::string specific = by_file ? other.name.file : other.name.text();
    if (with_id(specific, "").size() <= with_id(own, "").size()) continue;
    general.ids.erase_if([&](int64_t i) { return match(specific, with_id(own, general.ids.name(i))).has_value(); });
  }
}

// Goes through the patterns' ids side by side, and visits those that some lack.
void for_each_unpaired(const std::vector<Pattern>& patterns, FunctionRef<void(Unpaired)> visit) {
  std::vector<int64_t> places(patterns.size());
  const auto next_of = [&](size_t i) {
    return places[i] < patterns[i].ids.size() ? std::optional(patterns[i].ids.name(places[i])) : std::nullopt;
  };
  while (true) {
    std::optional<std::string_view> id;
    for (size_t i = 0; i < patterns.size(); ++i) {
      if (next_of(i) && (!id || next_of(i) < id)) id = next_of(i);
    }
    if (!id) return;
    Unpaired one{std::string(*id)};
    const Pattern* present = nullptr;
    for (size_t i = 0; i < patterns.size(); ++i) {
      if (next_of(i) != id) {
        one.missing.push_back(with_id(patterns[i].name.text(), *id));
        continue;
      }
      if (present == nullptr) present = &patterns[i];
      ++places[i];
    }
    if (one.missing.empty() || present == nullptr) continue;
    one.present = with_id(present->name.text(), *id);
    visit(std::move(one));
  }
}

void exclude(std::vector<Pattern>& patterns, const std::vector<std::string>& excluded) {
  const std::set<std::string_view> ids(excluded.begin(), excluded.end());
  for (const std::string_view id : ids) {
    if (std::ranges::any_of(patterns, [&](const Pattern& pattern) { return pattern.ids.contains(id); })) continue;
    fail(ErrorCode::kData, "subjects.exclude: there is no subject '{}'; correct or remove it", id);
  }
  for (Pattern& pattern : patterns) pattern.ids.erase_if([&](int64_t i) { return ids.contains(pattern.ids.name(i)); });
}

void require_pairs(const std::vector<Pattern>& patterns) {
  FirstNames names(8);
  std::string message;
  for_each_unpaired(patterns, [&](const Unpaired& one) {
    if (message.empty()) message = one.message();
    names.add([&] { return one.id; });
  });
  if (names.count() > 0) fail(ErrorCode::kData, "{} (unpaired subjects: {})", message, names.text());
}

std::string lone_subject_name(const std::vector<SourceSpec>& sources) {
  const auto precedence = [](const SourceSpec& source) { return std::pair(source.is_companion, source.is_label); };
  fs::path file = ArrayName::parse(std::ranges::min_element(sources, {}, precedence)->paths.front()).file;
  if (!file.has_filename()) file = file.parent_path();
  return (file.extension() == ".gz" ? file.stem() : file).stem();
}

}  // namespace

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

NameList discover_ids(Storage& storage, const std::vector<SourceSpec>& sources, Heartbeat heartbeat,
                      const std::vector<std::string>& excluded, std::vector<Unpaired>* unpaired) {
  const auto no_ids = [&] { return NameList(storage.budget, "sources"); };
  std::vector<Pattern> patterns;
  for (const SourceSpec& source : sources) {
    for (const std::string& path : source.paths) {
      if (has_id(path)) patterns.push_back({source.name, expanded(storage.roots, path), no_ids()});
    }
  }
  if (patterns.empty()) {
    NameList lone = no_ids();
    lone.add(lone_subject_name(sources));
    return lone;
  }

  for (Pattern& pattern : patterns) {
    pattern.ids = ids_of(storage, pattern.name, heartbeat);
    yield_to_more_specific(pattern, patterns);
    if (pattern.ids.empty()) {
      fail(ErrorCode::kData, "{}: nothing matches; check sources.{}.path", pattern.name.text(), pattern.source);
    }
  }
  exclude(patterns, excluded);
  NameList& ids = patterns.front().ids;
  if (unpaired == nullptr) {
    require_pairs(patterns);
    return std::move(ids);
  }
  unpaired->clear();
  for_each_unpaired(patterns, [&](Unpaired one) { unpaired->push_back(std::move(one)); });
  for (const Unpaired& one : *unpaired) ids.add(one.id);
  if (!unpaired->empty()) ids.sort_unique();
  return std::move(ids);
}

std::vector<std::string> discover_subjects(Storage& storage, const std::vector<SourceSpec>& sources,
                                           Heartbeat heartbeat, const std::vector<std::string>& excluded,
                                           std::vector<Unpaired>* unpaired) {
  const NameList list = discover_ids(storage, sources, heartbeat, excluded, unpaired);
  std::vector<std::string> ids(list.size());
  for (int64_t i = 0; i < list.size(); ++i) ids[i] = list.name(i);
  return ids;
}

std::vector<std::string> unmatched_ids(Storage& storage, const std::vector<SourceSpec>& sources,
                                       std::vector<std::string> ids, Heartbeat heartbeat) {
  if (!is_named_by_id(sources)) std::erase(ids, lone_subject_name(sources));
  for (const SourceSpec& source : sources) {
    for (const std::string& path : source.paths) {
      if (ids.empty() || !has_id(path)) continue;
      const ArrayName pattern = expanded(storage.roots, path);
      std::optional<NameList> inner;
      if (!has_id(pattern.file)) inner = ids_of(storage, pattern, heartbeat);
      std::erase_if(ids, [&](const std::string& id) {
        heartbeat();
        if (inner) return inner->contains(id);
        const std::optional<FileTable::Entry> entry = try_look(storage, with_id(pattern.file, id));
        return !entry || !entry->is_absent();
      });
    }
  }
  return ids;
}

}  // namespace patchfeed
