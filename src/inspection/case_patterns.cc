#include "inspection/case_patterns.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>

#include "catalog/path_pattern.h"
#include "formats/text_fields.h"
#include "inspection/name_patterns.h"

namespace patchfeed {
namespace {

using Names = std::vector<std::string>;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// Whether a word, a number or a key ends or starts here.
bool is_boundary(std::string_view text, size_t at) {
  if (at == 0 || at >= text.size()) return true;
  const size_t brace = text.find_last_of("{}", at - 1);
  if (brace != text.npos && text[brace] == '{') return false;
  return !(is_digit(text[at - 1]) && is_digit(text[at])) && !(is_letter(text[at - 1]) && is_letter(text[at]));
}

// The whole words with which all of some different names start, and end.
struct Affixes {
  std::string before;
  std::string after;

  explicit Affixes(const std::set<std::string>& names) {
    const std::string& first = *names.begin();
    const size_t shortest = std::ranges::min(names, {}, &std::string::size).size();
    for (size_t length = 0; length < shortest; ++length) {
      const auto shares = [&](const std::string& name) {
        return name.starts_with(first.substr(0, length)) && is_boundary(name, length);
      };
      if (std::ranges::all_of(names, shares)) before = first.substr(0, length);
    }
    for (size_t length = 0; before.size() + length < shortest; ++length) {
      const std::string end = first.substr(first.size() - length);
      const auto shares = [&](const std::string& name) {
        return name.ends_with(end) && is_boundary(name, name.size() - length);
      };
      if (std::ranges::all_of(names, shares)) after = end;
    }
  }

  [[nodiscard]] std::string middle(const std::string& name) const {
    return name.substr(before.size(), name.size() - before.size() - after.size());
  }
  [[nodiscard]] bool fit(const std::string& name) const {
    return name.size() > before.size() + after.size() && name.starts_with(before) && name.ends_with(after) &&
           middle(name).find_first_of("/{") == std::string::npos;
  }
};

std::string without_extension(const std::string& path) {
  return path.substr(0, path.size() - array_extension(path).size());
}

// What follows the scan's name in its label's, or empty if they are no such pair.
std::string label_suffix(const std::string& scan, const std::string& label) {
  const std::string stem = without_extension(scan);
  if (stem == scan || !label.starts_with(stem) || names_a_label(stem_of(stem))) return "";
  const std::string suffix = label.substr(stem.size());
  return names_a_label(suffix) && suffix.find_first_of("0123456789/") >= without_extension(suffix).size() ? suffix : "";
}

// Keeps each path with the key once. What is not one for each scan, such as the whole cine, is no channel of them.
void keep_once(std::vector<CaseArrays>& cases, const std::string& key) {
  for (CaseArrays& arrays : cases) {
    std::set<std::string> kept;
    std::erase_if(arrays, [&](const FoundArray& array) {
      return array.path.find(key) == std::string::npos || !kept.insert(array.path).second;
    });
  }
}

// Numbered frames are scans of their own, with or without labels.
void add_frame_key(std::vector<CaseArrays>& cases) {
  std::vector<CaseArrays> keyed = cases;
  for (CaseArrays& arrays : keyed) {
    for (FoundArray& array : arrays) {
      const size_t word = lowercase(array.path).rfind("frame");
      const size_t first = word == std::string::npos ? word : array.path.find_first_not_of("_-", word + 5);
      if (first == std::string::npos || !is_digit(array.path[first])) continue;
      array.path.replace(first, array.path.find_first_not_of("0123456789", first) - first, "{frame}");
    }
  }
  keep_once(keyed, "{frame}");
  const auto has_scan = [](const CaseArrays& arrays) {
    return std::ranges::any_of(arrays, [](const FoundArray& array) { return !names_a_label(array.path); });
  };
  if (2 * std::ranges::count_if(keyed, has_scan) > std::ssize(cases)) cases = std::move(keyed);
}

// As ACDC's frames: where cases have several scans, each beside a label with its name and a suffix, a key stands for
// what tells those apart.
void add_scan_key(std::vector<CaseArrays>& cases) {
  std::map<std::string, std::set<std::string>> scans;  // by the label's suffix
  PatternCounts cases_with_several;
  for (const CaseArrays& arrays : cases) {
    PatternCounts counts;
    for (const FoundArray& image : arrays) {
      for (const FoundArray& label : arrays) {
        const std::string suffix = label_suffix(image.path, label.path);
        if (suffix.empty()) continue;
        scans[suffix].insert(image.path);
        if (++counts[suffix] == 2) ++cases_with_several[suffix];
      }
    }
  }
  if (cases_with_several.empty()) return add_frame_key(cases);
  const std::string suffix = usual_patterns(cases_with_several, 0).front();
  const Affixes image(scans[suffix]);
  if (!std::ranges::all_of(scans[suffix], [&](const std::string& path) { return image.fit(path); })) return;
  Affixes label = image;
  label.after = without_extension("x" + image.after).substr(1) + suffix;
  const std::string key = lowercase(image.before).ends_with("frame") ? "{frame}" : "{scan}";
  for (CaseArrays& arrays : cases) {
    for (FoundArray& array : arrays) {
      if (image.fit(array.path) || label.fit(array.path))
        array.path = image.before + key + (label.fit(array.path) ? label : image).after;
    }
  }
  keep_once(cases, key);
}

// With a star for each date, UID or other number of several digits.
std::string without_numbers(const std::string& path) {
  std::string loose;
  for (size_t at = 0; at < path.size();) {
    size_t end = at;
    while (end < path.size() &&
           (is_digit(path[end]) || (end > at && (path[end] == '.' || path[end] == '-') && is_digit(path[end + 1]))))
      ++end;
    loose += end - at >= 2 ? "*" : path.substr(at, 1);
    at = std::max(end, at + 1);
  }
  return loose;
}

// With a star for each folder that has no key, and for the series' own.
std::string without_folders(const FoundArray& array) {
  const std::vector<std::string_view> parts = split(array.path, '/');
  const bool is_series = !array.modality.empty();
  std::string loose;
  for (size_t i = 0; i < parts.size(); ++i) {
    const bool is_case = parts[i] == "{id}" || parts[i] == "{session}";
    // A folder's name may be all that tells a label from its image.
    const bool stays = is_case || (!is_series && (i + 1 == parts.size() || names_a_label(parts[i])));
    loose = joined(loose, stays ? std::string(parts[i]) : "*");
  }
  return loose;
}

// Ever looser patterns for it.
std::array<std::string, 3> patterns_for(const FoundArray& array) {
  const auto named = [&](const std::string& path) {
    const std::string inner = has_star(path) && !array.modality.empty() ? "/" + array.modality : array.inner;
    return ArrayName{path, inner}.text();
  };
  return {ArrayName{array.path, array.inner}.text(), named(without_numbers(array.path)), named(without_folders(array))};
}

// Of an array's patterns, the strictest of those that the most cases have. But the words around the dates and numbers
// in a DICOM series' folders are typed for each study, and differ in patients that were not looked at.
const std::string& widest_of(const std::array<std::string, 3>& patterns, const PatternCounts& counts) {
  const auto count_of = [&](const std::string& pattern) { return counts.at(pattern); };
  const std::string& widest = *std::ranges::max_element(patterns, {}, count_of);
  const bool is_series = !ArrayName::parse(widest).inner.empty();
  return is_series && has_star(widest) && count_of(patterns.back()) == count_of(widest) ? patterns.back() : widest;
}

// How many cases have exactly one array for each pattern.
PatternCounts count_patterns(const std::vector<CaseArrays>& cases) {
  PatternCounts counts;
  for (const CaseArrays& arrays : cases) {
    PatternCounts own;
    for (const FoundArray& array : arrays) {
      const std::array<std::string, 3> patterns = patterns_for(array);
      for (const std::string& pattern : std::set(patterns.begin(), patterns.end())) ++own[pattern];
    }
    for (const auto& [pattern, count] : own) counts[pattern] += count == 1 ? 1 : 0;
  }
  return counts;
}

// Whether the names may be those of the people who each drew the same thing.
bool name_raters(const Names& names) {
  return std::ranges::any_of(names, [](const std::string& name) {
    return has_word(name,
                    {"rater", "reader", "annotator", "expert", "observer", "consensus", "staple", "manual", "auto"});
  });
}

// Nothing unless the labels at these paths are a mask for each class.
std::optional<PathCandidate> as_masks(const std::string& folder, const std::set<std::string>& paths) {
  if (paths.size() < 2) return std::nullopt;
  const Affixes affixes(paths);
  const std::string start = affixes.before.substr(std::min(folder.size(), affixes.before.size()));
  const bool is_in_label_folder = names_a_label(stem_of(folder)) && !start.empty();
  if (!is_in_label_folder && !(paths.size() > 2 && names_a_label(start + " " + affixes.after))) return std::nullopt;
  PathCandidate masks{affixes.before + "{class}" + affixes.after, true};
  for (const std::string& path : paths) {
    if (!affixes.fit(path) || has_star(affixes.middle(path)) || !ArrayName::parse(path).inner.empty())
      return std::nullopt;
    masks.classes.push_back(affixes.middle(path));
  }
  return name_raters(masks.classes) || name_raters({start}) ? std::nullopt : std::optional(masks);
}

struct Survey {
  std::set<std::string>
      usual;  // for each array that most cases have, the strictest of the patterns that cover the most
  std::set<std::string> said_labels;  // all patterns of those that DICOM calls labels
  PatternCounts rare_labels;

  explicit Survey(const std::vector<CaseArrays>& cases) {
    const PatternCounts counts = count_patterns(cases);
    const auto count_of = [&](const std::string& pattern) { return counts.at(pattern); };
    std::set<std::array<std::string, 3>> all;
    for (const CaseArrays& arrays : cases) {
      for (const FoundArray& array : arrays) {
        const std::array<std::string, 3>& patterns = *all.insert(patterns_for(array)).first;
        if (array.is_label) said_labels.insert(patterns.begin(), patterns.end());
        const std::string& widest = widest_of(patterns, counts);
        if (2 * count_of(widest) > std::ssize(cases)) {
          usual.insert(widest);
        } else if (array.is_label || names_a_label(array.path)) {
          rare_labels[widest] = count_of(widest);
        }
      }
    }
    // Two patterns that match one array must not make two channels of it.
    for (const std::array<std::string, 3>& patterns : all) {
      const std::string& widest = widest_of(patterns, counts);
      std::erase_if(usual, [&](const std::string& one) {
        return one != widest && std::ranges::count(patterns, one) > 0 && usual.contains(widest);
      });
    }
  }
};

}  // namespace

void gather_masks(std::vector<PathCandidate>& candidates) {
  std::map<std::string, std::set<std::string>> by_folder;
  for (const PathCandidate& one : candidates) {
    const size_t slash = one.path.rfind('/');
    if (!one.is_named_label || !one.classes.empty() || slash == std::string::npos) continue;
    // Either a folder has a file for each class, or each class has a folder.
    const size_t id = one.path.find("{id}");
    const bool is_in_class_folder = id != std::string::npos && id > slash;
    by_folder[one.path.substr(0, is_in_class_folder ? one.path.rfind('/', slash - 1) : slash)].insert(one.path);
  }
  for (const auto& entry : by_folder) {
    std::optional<PathCandidate> masks = as_masks(entry.first, entry.second);
    if (!masks) continue;
    std::erase_if(candidates, [&](const PathCandidate& one) { return entry.second.contains(one.path); });
    candidates.push_back(std::move(*masks));
  }
}

std::vector<PathCandidate> usual_candidates(std::vector<CaseArrays> cases) {
  add_scan_key(cases);
  const Survey survey(cases);
  Names images(survey.usual.begin(), survey.usual.end());
  Names labels = take_labels(images);
  const auto is_said_label = [&](const std::string& path) { return survey.said_labels.contains(path); };
  std::ranges::copy_if(images, std::back_inserter(labels), is_said_label);
  std::erase_if(images, is_said_label);
  if (images.empty()) return {};
  // Few cases may be labelled.
  if (std::ranges::all_of(labels, names_only_a_mask)) {
    const Names rare = usual_patterns(survey.rare_labels, 0);
    std::ranges::copy_if(rare, std::back_inserter(labels), [&](const std::string& path) {
      return 2 * survey.rare_labels.at(path) > survey.rare_labels.at(rare.front()) &&
             (path == rare.front() || survey.rare_labels.at(path) > 1);
    });
  }
  std::vector<PathCandidate> candidates;
  for (const std::string& path : images) candidates.push_back({path});
  for (const std::string& path : labels) candidates.push_back({path, true});
  gather_masks(candidates);
  return candidates;
}

}  // namespace patchfeed
