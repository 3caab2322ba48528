#include "catalog/discovery.h"

#include <algorithm>
#include <filesystem>
#include <list>
#include <set>

#include "base/error.h"
#include "catalog/path_search.h"
#include "catalog/problem.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

// The values of a subject's keys, {id} first, with a '/' between them. One that a pattern lacks is empty.
using Values = std::string_view;

std::string_view id_in(Values values) { return values.substr(0, values.find('/')); }

std::string name_of_values(Values values) {
  std::string name;
  for (const std::string_view value : words(values, "/")) name.append(name.empty() ? "" : "_").append(value);
  return name;
}

// One path of one source, and what it matches.
struct Pattern {
  Pattern(Storage& storage, const SourceSpec& of, const std::string& path, const std::vector<std::string>& all_keys)
      : source(of), text(path), search(storage, of, path), matches(storage.budget, path) {
    const std::vector<std::string> own = keys_in(path);
    for (const std::string& key : all_keys) has_key.push_back(std::ranges::count(own, key) > 0);
    is_full = own.size() == all_keys.size();
  }

  // Those of a subject's values that it has keys for.
  [[nodiscard]] std::string own_values(Values values) const {
    if (is_full) return std::string(values);
    std::string own;
    for (size_t i = 0; const std::string_view value : split(values, '/')) {
      own.append(i == 0 ? "" : "/").append(has_key[i] ? value : "");
      ++i;
    }
    return own;
  }

  const SourceSpec& source;
  const std::string& text;
  PathSearch search;
  std::vector<bool> has_key;
  bool is_full = false;       // it has every key
  NameList matches;           // sorted Values, each with the PathKeys of its stars
  int64_t place = 0;          // of the first that no subject has had yet, if it is full
  std::vector<bool> is_used;  // by some subject, if it is not
};

class Discovery {
 public:
  Discovery(Storage& storage, const std::vector<SourceSpec>& sources, Heartbeat heartbeat,
            const DiscoveryOptions& options)
      : storage_(storage),
        heartbeat_(heartbeat),
        options_(options),
        keys_(further_keys(sources)),
        found_{NameList(storage.budget, "sources")} {
    keys_.emplace(keys_.begin(), kIdKey);
    for (const SourceSpec& source : sources) {
      for (const std::string& path : source.paths) {
        if (has_id(path)) patterns_.emplace_back(storage, source, path, keys_);
      }
    }
    const auto names_subjects = [](const Pattern& pattern) { return pattern.is_full; };
    if (std::ranges::any_of(patterns_, names_subjects)) return;
    fail(ErrorCode::kSpec,
         "sources: no path has all of the keys {}; put {{id}} and the others into one, or give subjects.manifest a "
         "column for each of the others",
         list_text(keys_));
  }

  Discovered run() {
    for (Pattern& pattern : patterns_) find_matches(pattern);
    narrow();
    if (options_.unpaired != nullptr) options_.unpaired->clear();
    for (Pattern& pattern : patterns_) refuse_several(pattern);
    join();
    if (options_.unpaired == nullptr && unpaired_names_.count() > 0) {
      fail(ErrorCode::kData, "{} (unpaired subjects: {})", first_unpaired_, unpaired_names_.text());
    }
    if (keys_.size() > 1) sort_by_name();
    return std::move(found_);
  }

 private:
  [[nodiscard]] PathKeys keys_of(Values values) const {
    PathKeys keys;
    if (keys_.size() == 1) return keys;
    for (size_t i = 0; const std::string_view value : split(values, '/')) {
      if (!value.empty()) keys.set(keys_[i], value);
      ++i;
    }
    return keys;
  }

  [[nodiscard]] ArrayName name_of(const Pattern& pattern, Values values, std::string_view stars = {}) const {
    PathKeys keys = keys_of(values);
    keys.add(stars);
    return locate(storage_.roots, pattern.text, std::string(id_in(values)), keys.packed()).name;
  }
  [[nodiscard]] ArrayName name_at(const Pattern& pattern, int64_t place) const {
    return name_of(pattern, pattern.matches.name(place), pattern.matches.payload(place));
  }

  void find_matches(Pattern& pattern) {
    pattern.search.for_each(heartbeat_, [&](const PathMatch& match) {
      std::string values;
      for (const std::string& key : keys_) {
        const std::string* const value = match.value(key);
        values.append(key == kIdKey ? "" : "/").append(value == nullptr ? "" : *value);
      }
      PathKeys stars;
      stars.set_stars(pattern.text, match.stars);
      pattern.matches.add(values, stars.packed());
    });
    pattern.matches.sort();
    // Beside "{id}_seg.npy", the pattern "{id}.npy" does not mean the segmentations too.
    for (const Pattern& other : patterns_) {
      if (!other.search.outranks(pattern.search)) continue;
      pattern.matches.erase_if([&](int64_t i) { return other.search.matches(name_at(pattern, i), pattern.search); });
    }
    if (pattern.matches.empty()) {
      fail(ErrorCode::kData, "{}: nothing matches; check sources.{}.path",
           locate(storage_.roots, pattern.text, "{id}", "").name.text(), pattern.source.name);
    }
    if (!pattern.source.is_optional) return;
    PathKeys model;
    model.set_model(pattern.text, name_at(pattern, 0));
    found_.models += model.packed();
  }

  void narrow() {
    if (options_.excluded.empty() && !options_.wants) return;
    const std::set<std::string, std::less<>> excluded(options_.excluded.begin(), options_.excluded.end());
    auto unmatched = excluded;
    const auto is_left_out = [&](Values values) {
      const std::string name = name_of_values(values);
      const std::string id(id_in(values));
      unmatched.erase(name);
      unmatched.erase(id);
      return excluded.contains(name) || excluded.contains(id) || (options_.wants && !options_.wants(name, id));
    };
    for (Pattern& pattern : patterns_) {
      const bool has_id = pattern.has_key.front();
      pattern.matches.erase_if([&](int64_t i) {
        const Values values = pattern.matches.name(i);
        if (pattern.is_full) {
          if (!is_left_out(values)) return false;
          mark_shared_as_used(values);
          return true;
        }
        unmatched.erase(std::string(id_in(values)));
        return has_id && excluded.contains(id_in(values));
      });
    }
    if (unmatched.empty()) return;
    fail(ErrorCode::kData, "subjects.exclude: there is no subject '{}'; correct or remove it", *unmatched.begin());
  }

  // What a subject that is left out shares with others is not left unpaired by that.
  void mark_shared_as_used(Values values) {
    if (keys_.size() > 1 && !options_.wants) spared_ids_.emplace(id_in(values));
  }

  void refuse_several(Pattern& pattern) const {
    NameList& matches = pattern.matches;
    for (int64_t i = 1; i < matches.size(); ++i) {
      if (matches.name(i) != matches.name(i - 1) || matches.payload(i) == matches.payload(i - 1)) continue;
      if (options_.wants && !pattern.is_full && !options_.wants("", id_in(matches.name(i)))) continue;
      if (options_.ambiguous != nullptr) {
        options_.ambiguous->insert(name_of_values(matches.name(i)));
        continue;
      }
      fail_several_matches(pattern.source, name_at(pattern, i - 1).text(), name_at(pattern, i).text());
    }
    matches.drop_repeats();
    if (!pattern.is_full) pattern.is_used.resize(matches.size());
  }

  // Goes through the full patterns' matches side by side.
  void join() {
    while (true) {
      std::optional<Values> least;
      for (const Pattern& pattern : patterns_) {
        if (!pattern.is_full || pattern.place == pattern.matches.size()) continue;
        if (!least || pattern.matches.name(pattern.place) < *least) least = pattern.matches.name(pattern.place);
      }
      if (!least) break;
      add_subject(*least);
    }
    if (options_.wants) return;
    for (const Pattern& pattern : patterns_) {
      for (int64_t i = 0; i < std::ssize(pattern.is_used) && pattern.has_key.front(); ++i) {
        const Values values = pattern.matches.name(i);
        if (!pattern.is_used[i] && !spared_ids_.contains(id_in(values))) add_subject(values);
      }
    }
  }

  // The place of the pattern's match for the subject, or -1.
  static int64_t take(Pattern& pattern, Values values) {
    if (pattern.is_full) {
      return pattern.place < pattern.matches.size() && pattern.matches.name(pattern.place) == values ? pattern.place++
                                                                                                     : -1;
    }
    const int64_t place = pattern.matches.find(pattern.own_values(values)).value_or(-1);
    if (place >= 0) pattern.is_used[place] = true;
    return place;
  }

  void add_subject(Values values) {
    PathKeys keys = keys_of(values);
    std::pair<const Pattern*, int64_t> present{};
    sources_had_.clear();
    lacking_.clear();
    for (Pattern& pattern : patterns_) {
      const int64_t place = take(pattern, values);
      if (place < 0) {
        lacking_.push_back(&pattern);
        continue;
      }
      keys.add(pattern.matches.payload(place));
      sources_had_.push_back(&pattern.source);
      if (present.first == nullptr) present = {&pattern, place};
    }
    Unpaired one{keys_.size() == 1 ? std::string(values) : name_of_values(values)};
    for (const Pattern* pattern : lacking_) {
      if (pattern->source.is_optional && std::ranges::count(sources_had_, &pattern->source) == 0) {
        keys.set_absent(pattern->text);
      } else {
        one.missing.push_back(name_of(*pattern, values).text());
      }
    }
    found_.subjects.add(one.id, keys.packed());
    if (one.missing.empty() || present.first == nullptr) return;
    one.present = name_at(*present.first, present.second).text();
    if (first_unpaired_.empty()) first_unpaired_ = one.message();
    unpaired_names_.add([&] { return one.id; });
    if (options_.unpaired != nullptr) options_.unpaired->push_back(std::move(one));
  }

  void sort_by_name() {
    NameList& subjects = found_.subjects;
    subjects.sort();
    for (int64_t i = 1; i < subjects.size(); ++i) {
      if (subjects.name(i) != subjects.name(i - 1)) continue;
      fail(ErrorCode::kData, "sources: the keys {} give two subjects the name {}; rename the files of one",
           list_text(keys_), subjects.name(i));
    }
  }

  Storage& storage_;
  Heartbeat heartbeat_;
  const DiscoveryOptions& options_;
  std::vector<std::string> keys_;
  std::list<Pattern> patterns_;
  Discovered found_;
  std::set<std::string, std::less<>> spared_ids_;
  FirstNames unpaired_names_{8};
  std::string first_unpaired_;
  // Of the subject that is being added.
  std::vector<const SourceSpec*> sources_had_;
  std::vector<const Pattern*> lacking_;
};

std::string lone_subject_name(const std::vector<SourceSpec>& sources) {
  const auto precedence = [](const SourceSpec& source) { return std::pair(source.is_companion, source.is_label); };
  std::filesystem::path file = ArrayName::parse(std::ranges::min_element(sources, {}, precedence)->paths.front()).file;
  // A star names no subject, but its folder may.
  while (file.has_relative_path() && (!file.has_filename() || file.filename().native().starts_with('*'))) {
    file = file.parent_path();
  }
  return (file.extension() == ".gz" ? file.stem() : file).stem();
}

// Removes from `ids` what the path matches, as a subject's name or as its {id}.
void erase_matched(Storage& storage, const std::vector<SourceSpec>& sources, const SourceSpec& source,
                   const std::string& path, std::set<std::string>& ids, Heartbeat heartbeat) {
  const std::vector<std::string> further = further_keys(sources);
  PathSearch(storage, source, path).for_each(heartbeat, [&](const PathMatch& match) {
    std::string name = *match.value(kIdKey);
    ids.erase(name);
    for (const std::string& key : further) name += match.value(key) == nullptr ? "" : "_" + *match.value(key);
    ids.erase(name);
  });
}

}  // namespace

bool is_named_by_id(const std::vector<SourceSpec>& sources) {
  return std::ranges::any_of(sources, [](const SourceSpec& one) { return std::ranges::any_of(one.paths, has_id); });
}

std::vector<std::string> further_keys(const std::vector<SourceSpec>& sources) {
  std::vector<std::string> keys;
  for (const SourceSpec& source : sources) {
    for (const std::string& path : source.paths) {
      for (std::string& key : keys_in(path)) {
        if (key != kIdKey && std::ranges::count(keys, key) == 0) keys.push_back(std::move(key));
      }
    }
  }
  return keys;
}

bool needs_listing(const std::vector<SourceSpec>& sources) {
  const auto has_open_star = [](const SourceSpec& source) {
    return std::ranges::any_of(source.paths, [](const std::string& path) { return has_id(path) && has_star(path); });
  };
  return !further_keys(sources).empty() || std::ranges::any_of(sources, has_open_star);
}

std::string Unpaired::message() const {
  return fmt::format(
      "{}: missing, so {} is unpaired; add it or move the other away, or else use subjects.exclude or "
      "optional: true",
      list_text(missing, 4), present);
}

Discovered discover(Storage& storage, const std::vector<SourceSpec>& sources, Heartbeat heartbeat,
                    const DiscoveryOptions& options) {
  if (is_named_by_id(sources)) return Discovery(storage, sources, heartbeat, options).run();
  Discovered lone{NameList(storage.budget, "sources")};
  lone.subjects.add(lone_subject_name(sources));
  return lone;
}

std::vector<std::string> unmatched_ids(Storage& storage, const std::vector<SourceSpec>& sources,
                                       std::vector<std::string> ids, Heartbeat heartbeat) {
  if (!is_named_by_id(sources)) std::erase(ids, lone_subject_name(sources));
  for (const SourceSpec& source : sources) {
    for (const std::string& path : source.paths) {
      const std::vector<std::string> keys = keys_in(path);
      if (ids.empty() || std::ranges::count(keys, kIdKey) == 0) continue;
      if (keys.size() > 1 || has_star(path) || !has_id(ArrayName::parse(path).file)) {
        std::set<std::string> rest(ids.begin(), ids.end());
        erase_matched(storage, sources, source, path, rest, heartbeat);
        std::erase_if(ids, [&](const std::string& id) { return !rest.contains(id); });
        continue;
      }
      std::erase_if(ids, [&](const std::string& id) {
        heartbeat();
        return may_be_present(storage, source, locate(storage.roots, path, id, "").name);
      });
    }
  }
  return ids;
}

}  // namespace patchfeed
