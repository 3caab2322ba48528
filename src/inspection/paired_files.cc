#include "inspection/paired_files.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "base/error.h"
#include "inspection/case_patterns.h"
#include "inspection/containers.h"
#include "inspection/name_patterns.h"
#include "inspection/value_sample.h"

namespace patchfeed {
namespace {

using Names = std::vector<std::string>;

// A folder with an array for each subject.
struct FileSet {
  std::string folder;  // which may have a star
  Names names;
  Names paths;
};

// Those that `folder` is or holds. Its folders may be the arrays, the parts of a split, groups, or a label's classes.
std::vector<FileSet> sets_in(Folders& folders, const std::string& folder) {
  const FolderListing& listing = folders.list(folder);
  const auto set_of = [](const std::string& path, const Names& names) {
    FileSet set{path, names};
    for (const std::string& name : names) set.paths.push_back(joined(path, name));
    return set;
  };
  if (listing.arrays.size() >= listing.folders.size()) return {set_of(folder, listing.arrays)};
  if (const auto part = std::ranges::find_if(listing.folders, names_training); part != listing.folders.end()) {
    return sets_in(folders, joined(folder, *part));
  }
  const std::string first = joined(folder, listing.folders.front());
  if (folders.is_dicom(first) || (folders.is_slices(first) && !names_a_label(stem_of(folder))))
    return {set_of(folder, listing.folders)};
  std::vector<FileSet> sets;
  if (folders.is_slices(first)) sets.push_back(set_of(folder, listing.folders));
  FileSet all{joined(folder, "*")};
  for (size_t i = 0; i < listing.folders.size() && listing.folders.size() <= 16 * kFewFolders; ++i) {
    const std::string inner = joined(folder, listing.folders[i]);
    const FileSet& set = sets.emplace_back(set_of(inner, folders.list(inner).arrays));
    all.names.insert(all.names.end(), set.names.begin(), set.names.end());
    all.paths.insert(all.paths.end(), set.paths.begin(), set.paths.end());
  }
  const bool are_groups =
      listing.folders.size() > 1 && std::set(all.names.begin(), all.names.end()).size() == all.names.size();
  if (are_groups && !all.names.empty() && !folders.is_slices(first)) return {all};
  return sets;
}

// Where one set of scans has several extensions, as PNG and JPEG, a star stands for them.
std::string for_any_extension(const std::string& pattern, const FileSet& set, Folders& folders) {
  if (array_extension(pattern).empty()) return pattern;
  const std::string start = pattern.substr(0, pattern.rfind('.') + 1);
  std::set<std::string> stems;
  for (const std::string& name : set.names) {
    if (name.find('.') != name.rfind('.') || !fits_pattern(name.substr(0, name.rfind('.') + 1), start)) return pattern;
    stems.insert(stem_of(name));
  }
  const bool is_mixed = !std::ranges::all_of(set.names, [&](const auto& name) { return fits_pattern(name, pattern); });
  const bool is_alone = set.folder.ends_with('*') || folders.list(set.folder).others.empty();
  return is_mixed && is_alone && stems.size() == set.names.size() ? start + "*" : pattern;
}

// Pairs each of the sets with the one that holds the images, by the same {id}.
void add_paired(Folders& folders, const FileSet& images, const std::vector<FileSet>& sets, bool are_labels,
                Layout& layout) {
  for (const FileSet& set : sets) {
    Names rest = set.names;
    // A folder may hold several labels for each image.
    for (int round = 0; round < 8 && &set != &images; ++round) {
      const Pairing pairing = pair_by_name(images.names, rest);
      const auto is_known = [&](const std::string& pattern) {
        const std::string path = joined(images.folder, for_any_extension(pattern, images, folders));
        return std::ranges::count(layout.candidates, path, &PathCandidate::path) +
                   std::ranges::count(layout.candidates, joined(images.folder, pattern), &PathCandidate::path) >
               0;
      };
      const bool is_usual =
          (are_labels && round == 0) || 2 * pairing.subjects * std::ssize(pairing.images) > std::ssize(images.names);
      if (pairing.subjects == 0 || !is_usual || !std::ranges::any_of(pairing.images, is_known)) break;
      const std::string pattern =
          set.folder == images.folder ? pairing.label : for_any_extension(pairing.label, set, folders);
      layout.add_candidates(set.folder, {pattern}, are_labels);
      if (round == 0) layout.seen.insert(layout.seen.end(), set.paths.begin(), set.paths.end());
      if (pattern != pairing.label) break;
      std::erase_if(rest, [&](const std::string& name) { return fits_pattern(name, pairing.label); });
    }
  }
}

std::vector<FileSet> sets_in(Folders& folders, const std::string& root, const Names& names) {
  std::vector<FileSet> sets;
  for (const std::string& name : names)
    std::ranges::move(sets_in(folders, joined(root, name)), std::back_inserter(sets));
  return sets;
}

// The set of images that pairs with the most of one of the partners; null if none does.
std::pair<const FileSet*, Pairing> best_pairing(std::span<const FileSet> images, std::span<const FileSet> partners) {
  std::pair<const FileSet*, Pairing> best{};
  for (const FileSet& set : images.first(std::min(images.size(), kFewFolders))) {
    for (const FileSet& partner : partners.first(std::min(partners.size(), kFewFolders))) {
      Pairing pairing = pair_by_name(set.names, partner.names);
      if (pairing.subjects > best.second.subjects) best = {&set, std::move(pairing)};
    }
  }
  return best;
}

// Those of a folder's arrays that hold a few whole values, going by one file of each kind of name.
Names take_unnamed_labels(Storage& storage, const std::string& root, Names& names) {
  constexpr size_t kMostKinds = 64;
  constexpr size_t kFewFiles = 8;
  const auto kind_of_name = [&](const std::string& name) {
    // Ids that are words would make every name a kind.
    const std::string last_word = name.substr(name.find_last_of("_-") + 1);
    std::string kind = names.size() > kMostKinds && last_word.find_first_of("0123456789") != 0 ? last_word : name;
    if (names.size() > kFewFiles) std::erase_if(kind, [](char c) { return c >= '0' && c <= '9'; });
    return kind;
  };
  std::map<std::string, std::string> examples;
  for (const std::string& name : names) examples.emplace(kind_of_name(name), name);
  if (examples.size() < 2 || examples.size() > kMostKinds) return {};
  std::erase_if(examples, [&](const auto& one) {
    return sample_values(storage, {joined(root, one.second), ""}).kind != ValueKind::kLabels;
  });
  Names labels;
  Names rest;
  for (const std::string& name : names) (examples.contains(kind_of_name(name)) ? labels : rest).push_back(name);
  if (rest.empty()) return {};
  names = std::move(rest);
  return labels;
}

// `images` are those of the folder's arrays that are no labels.
Layout as_images_alone(Folders& folders, Layout layout, const Names& images) {
  const Names& all = folders.list(layout.root).arrays;
  layout.name = "a folder of images";
  const std::string pattern = for_any_extension(plain_pattern(images), {layout.root, all}, folders);
  layout.add_candidates(layout.root, {pattern}, false);
  Names& strays = layout.selection.exclude;
  for (const std::string& name : all) {
    if ((pattern.ends_with('*') || fits_pattern(name, pattern)) && !std::ranges::binary_search(images, name))
      strays.push_back(stem_of(name));
  }
  if (!strays.empty()) layout.notes.push_back("left out, since they are labels of no image: " + list_text(strays, 8));
  return as_containers(folders.storage(), layout, joined(layout.root, pattern)).value_or(layout);
}

}  // namespace

std::optional<Layout> as_folder_pair(Folders& folders, const std::string& root) {
  Names others = folders.list(root).folders;
  const Names named = take_labels(others);
  if (others.size() > kFewFolders || named.size() > kFewFolders) return std::nullopt;
  const auto is_images = [](const std::string& name) {
    return names_an_image(name) && name.find_first_of("0123456789") == std::string::npos;
  };
  const auto first_other = std::stable_partition(others.begin(), others.end(), is_images);
  if (named.empty() && (first_other == others.begin() || others.size() < 2)) return std::nullopt;
  std::vector<FileSet> images = sets_in(folders, root, others);
  std::vector<FileSet> labels = sets_in(folders, root, named);
  // The folders of other parts, and of predictions, may number their files alike.
  const auto is_apart = [&](const FileSet& set) {
    return has_word(set.folder.substr(root.size()),
                    {"test", "testing", "val", "valid", "validation", "pred", "prediction"});
  };
  for (std::vector<FileSet>* sets : {&images, &labels}) {
    if (!std::ranges::all_of(*sets, is_apart)) std::erase_if(*sets, is_apart);
  }
  if (images.empty()) return std::nullopt;
  const std::span<const FileSet> all = images;
  const auto [main, pairing] = named.empty() ? best_pairing(all.first(1), all.subspan(1)) : best_pairing(all, labels);
  if (main == nullptr) return std::nullopt;
  Layout layout{.name = "a folder of images and one of labels", .root = root, .seen = main->paths};
  for (const std::string& pattern : pairing.images)
    layout.add_candidates(main->folder, {for_any_extension(pattern, *main, folders)}, false);
  const std::string parent = main->folder.substr(0, main->folder.rfind('/'));
  if (parent != root && names_training(stem_of(main->folder))) {
    Names parts = folders.list(parent).folders;
    std::erase_if(parts, names_training);
    if (!parts.empty()) layout.notes.push_back(fmt::format("{}: left out the folders {}", parent, list_text(parts, 6)));
  }
  add_paired(folders, *main, images, false, layout);
  add_paired(folders, *main, labels, true, layout);
  gather_masks(layout.candidates);
  return layout;
}

std::optional<Layout> as_one_folder(Folders& folders, const std::string& root) {
  const Names& all = folders.list(root).arrays;
  if (all.empty()) return std::nullopt;
  Layout layout{.name = "images and labels in one folder", .root = root};
  layout.add_seen(root, all);
  Names images = all;
  Names named = take_labels(images);
  const auto is_polygons = [](const std::string& name) { return name.ends_with(".json"); };
  std::ranges::copy_if(images, std::back_inserter(named), is_polygons);
  std::erase_if(images, is_polygons);
  if (images.empty()) return as_images_alone(folders, layout, all);
  const Names unnamed = take_unnamed_labels(folders.storage(), root, images);
  const Pairing pairing = pair_by_name(images, named.empty() ? unnamed : named);
  const bool pairs_most = 2 * pairing.subjects * std::ssize(pairing.images) > std::ssize(images);
  if (pairing.subjects > 0 && (!named.empty() || pairs_most)) {
    const FileSet set{root, images};
    layout.add_candidates(root, pairing.images, false);
    add_paired(folders, set, {{root, named}}, true, layout);
    add_paired(folders, set, {{root, unnamed}}, false, layout);
    gather_masks(layout.candidates);
    return layout;
  }
  const bool is_one_case = named.empty() ? images.size() == 1 && !unnamed.empty() : images.size() <= 4;
  if (!is_one_case) return as_images_alone(folders, layout, images);
  layout.name = "one case";
  layout.add_candidates(root, images, false);
  layout.add_candidates(root, unnamed, false);
  layout.add_candidates(root, named, true);
  return layout;
}

}  // namespace patchfeed
