#include "inspection/name_patterns.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "formats/text_fields.h"
#include "inspection/array_files.h"

namespace patchfeed {
namespace {

// Among arrays, a JSON file holds polygons.
std::string_view extension_of(std::string_view name) {
  return name.ends_with(".json") ? ".json" : array_extension(name);
}

// A name in three parts, the middle one being an id.
struct Cut {
  std::string_view before;
  std::string_view id;
  std::string_view after;

  [[nodiscard]] std::string pattern() const { return std::string(before) + "{id}" + std::string(after); }
};

// Every run of whole words and numbers before the extension.
std::vector<Cut> cuts_of(std::string_view name) {
  enum class Kind { kSeparator, kDigit, kLetter };
  const size_t length = name.size() - extension_of(name).size();
  const auto kind = [&](size_t at) {
    if (at >= length || std::string_view("_-. ").find(name[at]) != std::string_view::npos) return Kind::kSeparator;
    return std::isdigit(name[at] & 0xff) != 0 ? Kind::kDigit : Kind::kLetter;
  };
  std::vector<Cut> cuts;
  for (size_t first = 0; first < length; ++first) {
    if (first > 0 && (kind(first) == Kind::kSeparator || kind(first) == kind(first - 1))) continue;
    for (size_t end = length; end > first; --end) {
      if (end < length && (kind(end - 1) == Kind::kSeparator || kind(end) == kind(end - 1))) continue;
      cuts.push_back({name.substr(0, first), name.substr(first, end - first), name.substr(end)});
    }
  }
  return cuts;
}

Pairing pair_at(const Cut& model, const std::vector<std::string>& images, const std::vector<std::string>& labels) {
  std::set<std::string_view> ids;
  const size_t literal = model.before.size() + model.after.size();
  for (const std::string_view name : labels) {
    if (name.size() > literal && name.starts_with(model.before) && name.ends_with(model.after)) {
      ids.insert(name.substr(model.before.size(), name.size() - literal));
    }
  }
  PatternCounts counts;
  int64_t most = 0;
  for (const std::string& name : images) {
    for (const Cut& cut : cuts_of(name)) {
      if (ids.contains(cut.id)) most = std::max(most, ++counts[cut.pattern()]);
    }
  }
  std::vector<std::string> patterns = usual_patterns(counts, most);
  std::ranges::sort(patterns);
  return {model.pattern(), patterns, most};
}

bool is_mask_word(std::string_view word) { return word.ends_with("mask") || word.ends_with("masks"); }

bool is_label_word(std::string_view word) {
  const auto is_in = [&](std::string_view part) { return word.find(part) != std::string_view::npos; };
  return is_in("label") || is_in("truth") || is_mask_word(word) || word.ends_with("seg") ||
         word.starts_with("segment") || word.starts_with("annot") || word.starts_with("contour") || word == "segs" ||
         word == "gt" || word == "gts" || word == "gtfine" || word == "lbl" || word == "geojson" ||
         word == "polygons" || word == "rtstruct";
}

std::vector<std::string> words_of(std::string_view name) {
  std::string letters = lowercase(name);
  std::ranges::replace_if(
      letters, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
  const std::vector<std::string_view> found = words(letters);
  return {found.begin(), found.end()};
}

std::set<std::string> label_words(std::string_view name) {
  std::set<std::string> found;
  for (const std::string& word : words_of(name)) {
    if (is_label_word(word)) found.insert(word);
  }
  return found;
}

}  // namespace

bool names_a_label(std::string_view name) { return !label_words(name).empty(); }

bool names_only_a_mask(std::string_view name) {
  const std::set<std::string> found = label_words(name);
  return !found.empty() && std::ranges::all_of(found, is_mask_word);
}

bool has_word(std::string_view name, std::initializer_list<std::string_view> wanted) {
  return std::ranges::any_of(words_of(name), [&](std::string_view word) {
    return std::ranges::count(wanted, word) > 0 ||
           (word.ends_with('s') && std::ranges::count(wanted, word.substr(0, word.size() - 1)) > 0);
  });
}

bool names_an_image(std::string_view name) {
  return has_word(name,
                  {"image", "imaging", "img", "raw", "scan", "volume", "slide", "wsi", "dicom", "ct", "mr", "mri"});
}

bool names_training(std::string_view name) { return lowercase(name) == "train" || lowercase(name) == "training"; }

std::string stem_of(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return std::string(name.substr(0, name.size() - extension_of(name).size()));
}

bool fits_pattern(std::string_view name, std::string_view pattern) {
  const size_t at = pattern.find("{id}");
  return name.size() + 4 > pattern.size() && name.starts_with(pattern.substr(0, at)) &&
         name.ends_with(pattern.substr(at + 4));
}

std::vector<std::string> take_labels(std::vector<std::string>& names) {
  // A word that all have, such as a project's name, tells none apart.
  std::map<std::string, size_t> counts;
  for (const std::string& name : names) {
    for (const std::string& word : label_words(name)) ++counts[word];
  }
  const size_t all = names.size();
  const auto is_label = [&](const std::string& name) {
    return std::ranges::any_of(label_words(name), [&](const std::string& word) { return counts[word] < all; });
  };
  std::vector<std::string> labels;
  std::ranges::copy_if(names, std::back_inserter(labels), is_label);
  std::erase_if(names, is_label);
  return labels;
}

std::vector<std::string> usual_patterns(const PatternCounts& counts, int64_t subjects) {
  std::vector<std::string> patterns;
  for (const auto& [pattern, count] : counts) {
    if (2 * count > subjects) patterns.push_back(pattern);
  }
  std::ranges::stable_sort(patterns, std::greater(), [&](const std::string& pattern) { return counts.at(pattern); });
  return patterns;
}

Pairing pair_by_name(const std::vector<std::string>& images, const std::vector<std::string>& labels) {
  Pairing best;
  if (labels.empty()) return best;
  // Any one label may be a stray.
  std::set<std::string> tried;
  for (const std::string* model : {&labels.front(), &labels[labels.size() / 2], &labels.back()}) {
    std::vector<Cut> cuts = cuts_of(*model);
    std::ranges::stable_sort(cuts, std::greater(), [](const Cut& cut) { return cut.id.size(); });
    for (const Cut& cut : cuts) {
      // Each try goes through every name, and in a large set no shorter id will pair many more.
      if (best.subjects > 1000 && 10 * best.subjects > 9 * std::min(std::ssize(images), std::ssize(labels)))
        return best;
      if (!tried.insert(cut.pattern()).second) continue;
      Pairing pairing = pair_at(cut, images, labels);
      // Among equals, the longest id.
      const bool as_good = pairing.subjects == best.subjects && pairing.label.size() < best.label.size();
      if (pairing.subjects > best.subjects || as_good) best = std::move(pairing);
    }
  }
  return best;
}

std::string plain_pattern(const std::vector<std::string>& names) {
  PatternCounts counts;
  // Scans may have a picture each, or a few.
  for (const std::string& name : names) counts["{id}" + std::string(extension_of(name))] += is_picture(name) ? 1 : 4;
  return usual_patterns(counts, 0).front();
}

}  // namespace patchfeed
