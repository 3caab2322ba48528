#include "inspection/case_folders.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "catalog/path_pattern.h"
#include "inspection/case_patterns.h"
#include "inspection/containers.h"
#include "inspection/name_patterns.h"

namespace patchfeed {
namespace {

using Names = std::vector<std::string>;

constexpr size_t kMostCases = 200;
// Looking at a DICOM series reads every slice's header.
constexpr size_t kMostDicomCases = 24;
constexpr size_t kMostGroups = 16;

struct Case {
  std::string folder;  // from the root
  std::string id;
  std::string other;  // the name of its session or site, where that is a key
};

// Folders at one depth, which `pattern` stands for.
struct CaseLevel {
  std::string pattern;
  std::vector<Case> cases;
  std::string other_key = "{session}";
  Names unlisted;  // the ids whose sessions are not among the cases
};

void put_key(std::string& path, const std::string& value, const std::string& key) {
  for (size_t at = 0; !value.empty() && (at = path.find(value, at)) != std::string::npos; ++at) {
    // Case 1's "t1.nii" does not name it, nor does case "nii" or "id".
    const auto is_joined = [&](size_t place) { return place < path.size() && std::isalnum(path[place] & 0xff) != 0; };
    const bool in_a_word = (at > 0 && is_joined(at - 1)) || is_joined(at + value.size());
    const size_t brace = path.find_last_of("{}", at);
    const bool in_a_key = brace != std::string::npos && path[brace] == '{';
    if ((in_a_word && value.size() <= 2) || in_a_key || at + value.size() > path.size() - array_extension(path).size())
      continue;
    path.replace(at, value.size(), key);
    at += key.size() - 1;
  }
}

// Adds the paths that it finds to `seen`.
CaseArrays arrays_of(Folders& folders, const std::string& root, const std::string& below, const CaseLevel& level,
                     const Case& one, Names& seen) {
  const std::string folder = joined(root, joined(below, one.folder));
  CaseArrays arrays = folders.arrays_under(folder, 3);
  for (FoundArray& array : arrays) {
    seen.push_back(ArrayName{joined(folder, array.path), array.inner}.text());
    const bool other_is_longer = one.other.size() > one.id.size();
    if (other_is_longer) put_key(array.path, one.other, level.other_key);
    put_key(array.path, one.id, "{id}");
    if (!other_is_longer) put_key(array.path, one.other, level.other_key);
    array.path = joined(joined(below, level.pattern), array.path);
  }
  return arrays;
}

// Visits evenly spaced cases, and fewer once `visit` says that it has met DICOM. Returns the ids that it passed over.
Names for_some_cases(const CaseLevel& level, FunctionRef<bool(const Case&)> visit) {
  std::set<std::string> unseen(level.unlisted.begin(), level.unlisted.end());
  for (const Case& one : level.cases) unseen.insert(one.id);
  const size_t count = std::min(level.cases.size(), kMostCases);
  size_t step = 1;
  for (size_t nth = 0; nth < count; nth += step) {
    const Case& one = level.cases[nth * level.cases.size() / count];
    unseen.erase(one.id);
    if (visit(one)) step = std::max<size_t>(1, count / kMostDicomCases);
  }
  return {unseen.begin(), unseen.end()};
}

Layout layout_of(std::string name, const std::string& root, std::vector<PathCandidate> candidates, Names seen) {
  for (PathCandidate& one : candidates) one.path = joined(root, one.path);
  return {.name = std::move(name), .root = root, .candidates = std::move(candidates), .seen = std::move(seen)};
}

bool has_label(const Layout& layout) { return std::ranges::any_of(layout.candidates, &PathCandidate::is_named_label); }

std::optional<Layout> at_level(Folders& folders, const std::string& root, const CaseLevel& level, std::string name) {
  std::vector<CaseArrays> cases;
  Names seen;
  Names unseen = for_some_cases(level, [&](const Case& one) {
    CaseArrays arrays = arrays_of(folders, root, "", level, one, seen);
    const bool is_dicom = std::ranges::any_of(arrays, [](const FoundArray& array) { return !array.modality.empty(); });
    if (!arrays.empty()) cases.push_back(std::move(arrays));
    return is_dicom;
  });
  Layout layout = layout_of(std::move(name), root, usual_candidates(std::move(cases)), std::move(seen));
  if (layout.candidates.empty()) return std::nullopt;
  layout.unseen_cases = std::move(unseen);
  if (layout.candidates.size() > 1) return layout;
  return as_containers(folders.storage(), layout, layout.candidates.front().path).value_or(layout);
}

CaseLevel top_level(const Names& names) {
  CaseLevel level{"{id}"};
  for (const std::string& name : names) level.cases.push_back({name, name});
  return level;
}

// The folders within the top ones, as sessions.
CaseLevel second_level(Folders& folders, const std::string& root, const Names& tops, std::string_view start = "") {
  CaseLevel level{"{id}/{session}"};
  level.unlisted = for_some_cases(top_level(tops), [&](const Case& top) {
    for (const std::string& name : folders.list(joined(root, top.folder)).folders) {
      if (name.starts_with(start)) level.cases.push_back({joined(top.folder, name), top.id, name});
    }
    return false;
  });
  return level;
}

bool has_digit(const std::string& name) { return name.find_first_of("0123456789") != std::string::npos; }

// Makes the sessions cases, if the folders that hold them are groups such as HGG and LGG rather than patients.
bool make_groups(CaseLevel& level, const Names& tops) {
  const auto names_a_group = [](const std::string& name) {
    return has_word(name,
                    {"site", "center", "centre", "hospital", "vendor", "group", "cohort", "class", "batch", "part"});
  };
  const bool are_named = std::ranges::all_of(tops, names_a_group);
  std::set<std::string> names;
  for (const Case& one : level.cases) names.insert(one.other);
  const bool are_unique = names.size() == level.cases.size();
  // A patient's studies are often named by their dates, which are unique too.
  const bool are_dated = std::ranges::all_of(names, [](const std::string& name) {
    return name.size() >= 8 &&
           std::ranges::count_if(name.substr(0, 10), [](char c) { return c >= '0' && c <= '9'; }) >= 8;
  });
  if (tops.size() > kMostGroups || !(are_named || (are_unique && !are_dated && !std::ranges::all_of(tops, has_digit))))
    return false;
  level.pattern = are_unique ? "*/{id}" : "{site}/{id}";
  level.other_key = "{site}";
  for (Case& one : level.cases) {
    std::swap(one.id, one.other);
    if (are_unique) one.other.clear();
  }
  return true;
}

Names with_prefix(Names names, std::string_view start) {
  std::erase_if(names, [&](const std::string& name) { return !name.starts_with(start); });
  return names;
}

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

// BIDS's word for the folder of a file, such as anat, dwi or func.
std::string datatype_of(const std::string& path) {
  const std::string folder = folder_of(path);
  return folder.substr(folder.rfind('/') + 1);
}

// Returns anat, unless labels are filed only with scans of another datatype, as with dwi. Drops the cases that
// have no such scan, since a study may take its anatomy in one session of several.
std::string keep_cases_of_datatype(std::vector<CaseArrays>& cases) {
  const auto is_scan = [](const FoundArray& array) {
    return !array.path.starts_with("derivatives/") && !names_a_label(stem_of(array.path));
  };
  const auto has_scan = [&](const CaseArrays& arrays, const std::string& datatype) {
    return std::ranges::any_of(
        arrays, [&](const FoundArray& array) { return is_scan(array) && datatype_of(array.path) == datatype; });
  };
  PatternCounts labels;
  for (const CaseArrays& arrays : cases) {
    for (const FoundArray& array : arrays) {
      const std::string datatype = datatype_of(array.path);
      // Pipelines put a brain mask beside every run.
      const bool is_outline = has_word(stem_of(array.path), {"brain", "brainmask"});
      if (!is_scan(array) && !is_outline && has_scan(arrays, datatype)) ++labels[datatype];
    }
  }
  std::string datatype = labels.empty() || labels.contains("anat") ? "anat" : usual_patterns(labels, 0).front();
  const auto lacks_it = [&](const CaseArrays& arrays) { return !has_scan(arrays, datatype); };
  if (!std::ranges::all_of(cases, lacks_it)) std::erase_if(cases, lacks_it);
  return datatype;
}

// Only scans of one folder are on one grid, and a repeated run is no further channel.
void keep_datatype(std::vector<PathCandidate>& candidates, const std::string& datatype) {
  const auto merit = [&](const PathCandidate& one) {
    return std::pair(!one.is_named_label, datatype_of(one.path) == datatype);
  };
  const std::string best = folder_of(std::ranges::max_element(candidates, {}, merit)->path);
  std::set<std::string> kinds;
  std::erase_if(candidates, [&](const PathCandidate& one) {
    if (one.is_named_label) return false;
    std::string kind = one.path;
    if (const size_t run = kind.find("_run-"); run != std::string::npos) kind.erase(run, kind.find('_', run + 1) - run);
    return folder_of(one.path) != best || !kinds.insert(kind).second;
  });
}

}  // namespace

std::optional<Layout> as_bids(Folders& folders, const std::string& root) {
  const FolderListing& top = folders.list(root);
  const Names subjects = with_prefix(top.folders, "sub-");
  CaseLevel level = second_level(folders, root, subjects, "ses-");
  const auto is_like_first = [&](const Case& one) { return one.other == level.cases.front().other; };
  if (2 * level.cases.size() <= std::min(subjects.size(), kMostCases) ||
      std::ranges::all_of(level.cases, is_like_first)) {
    level = top_level(subjects);
  }
  const bool has_derivatives = std::ranges::count(top.folders, "derivatives") > 0;
  Names pipelines = has_derivatives ? folders.list(joined(root, "derivatives")).folders : Names();
  if (!with_prefix(pipelines, "sub-").empty()) pipelines = {""};
  std::vector<CaseArrays> cases;
  Names seen;
  Names unseen = for_some_cases(level, [&](const Case& one) {
    CaseArrays& arrays = cases.emplace_back(arrays_of(folders, root, "", level, one, seen));
    for (const std::string& pipeline : pipelines) {
      const std::string below = joined("derivatives", pipeline);
      if (!folders.is_folder(joined(root, joined(below, one.folder)))) continue;
      // A pipeline's name, such as "labels", says nothing of each file in it.
      std::ranges::copy_if(
          arrays_of(folders, root, below, level, one, seen), std::back_inserter(arrays), [](const FoundArray& array) {
            return names_a_label(stem_of(array.path)) || has_word(stem_of(array.path), {"lesion", "roi"});
          });
    }
    return false;
  });
  const std::string datatype = keep_cases_of_datatype(cases);
  std::vector<PathCandidate> candidates = usual_candidates(std::move(cases));
  if (candidates.empty()) return std::nullopt;
  for (PathCandidate& one : candidates) one.is_named_label |= one.path.starts_with("derivatives/");
  keep_datatype(candidates, datatype);
  Layout layout = layout_of("a BIDS dataset", root, std::move(candidates), std::move(seen));
  layout.unseen_cases = std::move(unseen);
  return layout;
}

std::optional<Layout> as_case_folders(Folders& folders, const std::string& root) {
  const Names& tops = folders.list(root).folders;
  std::optional<Layout> plain = at_level(folders, root, top_level(tops), "one folder a case");
  // A case that has arrays of its own, or a folder of labels, holds no other cases.
  size_t sampled = 0;
  size_t with_own = 0;
  for_some_cases(top_level(tops), [&](const Case& one) {
    const std::string folder = joined(root, one.folder);
    const FolderListing& listing = folders.list(folder);
    const bool has_scans = !std::ranges::all_of(listing.arrays, is_picture) || folders.is_dicom(folder);
    const bool has_labels =
        std::ranges::any_of(listing.folders, names_a_label) && !std::ranges::all_of(listing.folders, names_a_label);
    with_own += has_scans || has_labels ? 1 : 0;
    ++sampled;
    return false;
  });
  if (2 * with_own > sampled) return plain;
  CaseLevel level = second_level(folders, root, tops);
  if (plain && level.cases.size() <= sampled && sampled > 1) return plain;
  const bool are_groups = make_groups(level, tops);
  std::optional<Layout> nested =
      at_level(folders, root, level, are_groups ? "cases in folders of groups" : "cases with sessions");
  if (!plain || !nested) return plain ? plain : nested;
  // Folders that are alike may also hold a case's modalities, one each.
  const bool are_visits = std::ranges::any_of(level.cases, [](const Case& one) {
    return has_word(one.other,
                    {"ses", "session", "visit", "study", "timepoint", "tp", "baseline", "followup", "week", "month"});
  });
  return are_groups || are_visits || has_label(*nested) ? nested : plain;
}

}  // namespace patchfeed
