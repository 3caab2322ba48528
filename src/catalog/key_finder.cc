#include "catalog/key_finder.h"

#include <algorithm>

#include "base/error.h"
#include "catalog/path_search.h"
#include "catalog/problem.h"

namespace patchfeed {

KeyFinder::KeyFinder(Storage& storage, const CatalogSpec& catalog, Heartbeat heartbeat)
    : storage_(storage), manifest_(catalog.selection.manifest), heartbeat_(heartbeat) {
  for (const SourceSpec& source : catalog.sources) {
    for (const std::string& text : source.paths) {
      std::vector<std::string> columns = keys_in(text);
      if (columns.empty()) continue;
      std::erase(columns, kIdKey);
      if (source.is_optional || has_star(text) || !columns.empty()) paths_.push_back({&source, &text, columns});
    }
  }
}

bool KeyFinder::find(Path& path, const std::string& id, PathKeys& keys) {
  const SourceSpec& source = *path.source;
  for (const std::string& column : path.columns) {
    if (value_of_key(keys.packed(), column)) continue;
    if (source.is_optional) return false;
    fail(ErrorCode::kData,
         "{}: subject {} has no {}; fill it in, exclude the subject, or give sources.{} optional: true", manifest_, id,
         column, source.name);
  }
  if (!source.is_optional && !has_star(*path.text)) return true;
  const auto name = [&] { return locate(storage_.roots, *path.text, id, keys.packed()).name; };
  // A file that a cell names is meant to be there, so opening it reports its absence.
  const bool is_named = !path.columns.empty() && std::ranges::count(keys_in(*path.text), kIdKey) == 0;
  bool is_present = false;
  if (has_star(*path.text)) {
    const auto stars = only_match(storage_, source, name().text(), heartbeat_);
    if (stars) keys.set_stars(*path.text, *stars);
    is_present = stars.has_value();
  } else {
    is_present = may_be_present(storage_, source, name());
  }
  if (is_present && !path.model) path.model = name();
  return is_present || (is_named && path.text->ends_with('}') && !has_class(*path.text));
}

void KeyFinder::offer_as_model(const std::string& id, const std::string& keys) {
  for (Path& path : paths_) {
    if (!path.source->is_optional || path.model) continue;
    PathKeys own;
    own.add(keys);
    attempt(
        {}, [](const Problem&) {}, [&] { find(path, id, own); });
  }
}

std::string KeyFinder::complete(const std::string& id, const std::string& keys) {
  PathKeys all;
  all.add(keys);
  for (auto first = paths_.begin(); first != paths_.end();) {
    const auto end = std::find_if(first, paths_.end(), [&](const Path& path) { return path.source != first->source; });
    // A stack that lacks only some of its arrays is left for opening to report.
    const auto present = std::count_if(first, end, [&](Path& path) { return find(path, id, all); });
    for (; first != end; ++first) {
      if (present > 0 || !first->source->is_optional) continue;
      all.set_absent(*first->text);
      first->needs_model = true;
    }
  }
  return all.packed();
}

std::string KeyFinder::models() {
  PathKeys models;
  for (Path& path : paths_) {
    if (!path.needs_model) continue;
    if (!path.model && path.columns.empty()) {
      PathSearch(storage_, *path.source, *path.text).for_each(heartbeat_, [&](const PathMatch& match) {
        PathKeys keys;
        keys.set_stars(*path.text, match.stars);
        const ArrayName name = locate(storage_.roots, *path.text, *match.value(kIdKey), keys.packed()).name;
        if (!path.model || name.text() < path.model->text()) path.model = name;
      });
    }
    if (!path.model) {
      fail(ErrorCode::kData, "{}: no subject has it; check sources.{}.path, or remove that source", *path.text,
           path.source->name);
    }
    models.set_model(*path.text, *path.model);
  }
  return models.packed();
}

}  // namespace patchfeed
