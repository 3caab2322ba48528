#include "inspection/layout.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/url.h"
#include "catalog/manifest.h"
#include "catalog/problem.h"
#include "formats/formats.h"
#include "formats/text_fields.h"
#include "inspection/array_files.h"
#include "inspection/case_folders.h"
#include "inspection/case_patterns.h"
#include "inspection/containers.h"
#include "inspection/name_patterns.h"
#include "inspection/value_sample.h"

namespace patchfeed {
namespace {

using Names = std::vector<std::string>;

// More folders than this are cases, whatever their names.
constexpr size_t kFewFolders = 16;

bool has(const Names& names, std::string_view name) { return std::ranges::count(names, name) > 0; }

void add_seen(const std::string& folder, const Names& names, Layout& layout) {
  for (const std::string& name : names) layout.seen.push_back(joined(folder, name));
}

void add_candidates(const std::string& folder, const Names& patterns, bool are_labels, Layout& layout) {
  for (const std::string& pattern : patterns) {
    const std::string path = joined(folder, pattern);
    if (std::ranges::count(layout.candidates, path, &PathCandidate::path) == 0)
      layout.candidates.push_back({path, are_labels});
  }
}

// nnU-Net's and the Decathlon's, which differ in that nnU-Net has a file for each channel.
std::optional<Layout> as_challenge(Folders& folders, const std::string& root) {
  const FolderListing& top = folders.list(root);
  if (!has(top.folders, "imagesTr")) return std::nullopt;
  const Names& images = folders.list(joined(root, "imagesTr")).arrays;
  const Names labels = has(top.folders, "labelsTr") ? folders.list(joined(root, "labelsTr")).arrays : Names();
  if (images.empty()) return std::nullopt;
  Layout layout{.root = root, .is_certain = true};
  if (has(top.others, "dataset.json"))
    layout.described = read_dataset_json(folders.storage(), joined(root, "dataset.json"));
  const DatasetJson& described = layout.described;

  Pairing pairing = pair_by_name(images, labels);
  const auto ends_with = [&](const std::string& end) {
    return std::ranges::count_if(images, [&](const std::string& name) { return name.ends_with(end); });
  };
  std::string ending = described.file_ending;
  if (ending.empty() || ends_with(ending) == 0) ending = array_extension(plain_pattern(images));
  const auto suffix = [&](size_t channel) { return fmt::format("_{:04}{}", channel, ending); };
  const bool is_nnunet = ends_with(suffix(0)) > 0 && !has(pairing.images, "{id}" + ending);
  if (is_nnunet) {
    // One file may hold several channels, as a picture's colours.
    const bool lists_files = !described.channels.empty() && ends_with(suffix(1)) > 0;
    size_t channels = lists_files ? described.channels.size() : 1;
    while (described.channels.empty() && 2 * ends_with(suffix(channels)) > ends_with(suffix(0))) ++channels;
    pairing.images.clear();
    for (size_t channel = 0; channel < channels; ++channel) pairing.images.push_back("{id}" + suffix(channel));
  }
  if (pairing.images.empty()) pairing.images = {"{id}" + ending};
  if ((is_nnunet || pairing.label.empty()) && !labels.empty()) pairing.label = plain_pattern(labels);

  layout.name = is_nnunet ? "an nnU-Net raw dataset" : "a Decathlon dataset";
  add_candidates(joined(root, "imagesTr"), pairing.images, false, layout);
  if (!labels.empty()) add_candidates(joined(root, "labelsTr"), {pairing.label}, true, layout);
  add_seen(joined(root, "imagesTr"), images, layout);
  return layout;
}

bool is_training(const std::string& name) { return lowercase(name) == "train" || lowercase(name) == "training"; }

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
  if (const auto part = std::ranges::find_if(listing.folders, is_training); part != listing.folders.end()) {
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
        return std::ranges::count(layout.candidates, path, &PathCandidate::path) > 0;
      };
      const bool is_usual =
          (are_labels && round == 0) || 2 * pairing.subjects * std::ssize(pairing.images) > std::ssize(images.names);
      if (pairing.subjects == 0 || !is_usual || !std::ranges::any_of(pairing.images, is_known)) break;
      const std::string pattern = for_any_extension(pairing.label, set, folders);
      add_candidates(set.folder, {pattern}, are_labels, layout);
      if (round == 0) layout.seen.insert(layout.seen.end(), set.paths.begin(), set.paths.end());
      if (pattern != pairing.label) break;
      std::erase_if(rest, [&](const std::string& name) { return fits_pattern(name, pairing.label); });
    }
  }
}

std::optional<Layout> as_folder_pair(Folders& folders, const std::string& root) {
  Names others = folders.list(root).folders;
  Names named = take_labels(others);
  if (others.size() > kFewFolders || named.size() > kFewFolders) return std::nullopt;
  const auto is_images = [](const std::string& name) {
    return names_an_image(name) && name.find_first_of("0123456789") == std::string::npos;
  };
  const auto first_other = std::stable_partition(others.begin(), others.end(), is_images);
  if (named.empty() && (first_other == others.begin() || others.size() < 2)) return std::nullopt;
  std::vector<FileSet> images;
  std::vector<FileSet> labels;
  for (const std::string& name : others)
    std::ranges::move(sets_in(folders, joined(root, name)), std::back_inserter(images));
  for (const std::string& name : named)
    std::ranges::move(sets_in(folders, joined(root, name)), std::back_inserter(labels));

  Pairing best;
  const FileSet* main = nullptr;
  const std::vector<FileSet>& partners = named.empty() ? images : labels;
  for (size_t i = 0; i < std::min(images.size(), named.empty() ? 1 : kFewFolders); ++i) {
    for (size_t j = named.empty() ? 1 : 0; j < std::min(partners.size(), kFewFolders); ++j) {
      Pairing pairing = pair_by_name(images[i].names, partners[j].names);
      if (pairing.subjects > best.subjects) std::tie(best, main) = std::pair(std::move(pairing), &images[i]);
    }
  }
  if (main == nullptr) return std::nullopt;
  Layout layout{.name = "a folder of images and one of labels", .root = root, .seen = main->paths};
  for (const std::string& pattern : best.images)
    add_candidates(main->folder, {for_any_extension(pattern, *main, folders)}, false, layout);
  add_paired(folders, *main, images, false, layout);
  add_paired(folders, *main, labels, true, layout);
  // Folders of other parts, such as test, may number their files alike.
  const size_t own = best.images.size();
  std::erase_if(layout.candidates, [&, nth = size_t{0}](const PathCandidate& one) mutable {
    const std::string name = layout.from_root(one.path);
    return nth++ >= own &&
           has_word(name.substr(0, name.rfind('/')),
                    {"test", "testing", "val", "valid", "validation", "pred", "prediction"}) &&
           !has_word(layout.from_root(main->folder), {"test", "testing", "val", "valid", "validation"});
  });
  gather_masks(layout.candidates);
  return layout;
}

// Those of a folder's arrays that hold a few whole values, going by one file of each kind of name.
Names take_unnamed_labels(Storage& storage, const std::string& root, Names& names) {
  constexpr size_t kMostKinds = 64;
  const auto kind_of_name = [&](const std::string& name) {
    std::string kind = names.size() <= kMostKinds ? name : name.substr(name.find_last_of("_-") + 1);
    if (names.size() > kMostKinds && kind.find_first_of("0123456789") == 0) kind = name;
    if (names.size() > kMostKinds) std::erase_if(kind, [](char c) { return c >= '0' && c <= '9'; });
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

std::optional<Layout> as_one_folder(Folders& folders, const std::string& root) {
  const Names& all = folders.list(root).arrays;
  if (all.empty()) return std::nullopt;
  Layout layout{.name = "images and labels in one folder", .root = root};
  add_seen(root, all, layout);
  Names images = all;
  Names named = take_labels(images);
  std::ranges::copy_if(images, std::back_inserter(named),
                       [](const std::string& name) { return name.ends_with(".json"); });
  std::erase_if(images, [](const std::string& name) { return name.ends_with(".json"); });
  const Names unnamed = take_unnamed_labels(folders.storage(), root, images);
  const Pairing pairing = pair_by_name(images, named.empty() ? unnamed : named);
  if (pairing.subjects > 0 &&
      (!named.empty() || 2 * pairing.subjects * std::ssize(pairing.images) > std::ssize(images))) {
    const FileSet set{root, images};
    for (const std::string& pattern : pairing.images)
      add_candidates(root, {for_any_extension(pattern, set, folders)}, false, layout);
    add_paired(folders, set, {{root, named}}, true, layout);
    add_paired(folders, set, {{root, unnamed}}, false, layout);
    gather_masks(layout.candidates);
    return layout;
  }
  if (!images.empty() && images.size() <= 4 && (!named.empty() || (images.size() == 1 && !unnamed.empty()))) {
    layout.name = "one case";
    add_candidates(root, images, false, layout);
    add_candidates(root, unnamed, false, layout);
    add_candidates(root, named, true, layout);
    return layout;
  }
  layout.name = "a folder of images";
  const std::string pattern = plain_pattern(images.empty() ? all : images);
  add_candidates(root, {pattern}, false, layout);
  for (const std::string& name : images.empty() ? Names() : all) {
    if (fits_pattern(name, pattern) && !std::ranges::binary_search(images, name))
      layout.selection.exclude.push_back(stem_of(name));
  }
  if (!layout.selection.exclude.empty()) {
    layout.notes.push_back("left out, since they are labels of no image: " + list_text(layout.selection.exclude, 8));
  }
  return as_containers(folders.storage(), layout, joined(root, pattern)).value_or(layout);
}

Layout as_one_array(Storage& storage, const std::string& path) {
  const std::string file = ArrayName::parse(path).file;
  const Layout layout{
      .name = "one image", .root = file.substr(0, file.rfind('/')), .candidates = {{path}}, .seen = {path}};
  return as_containers(storage, layout, path).value_or(layout);
}

// Unless each of its files is an image of its own, as radiographs are.
bool is_one_series(Folders& folders, const std::string& root) {
  const FolderListing& top = folders.list(root);
  if (!folders.is_dicom(root) || !top.folders.empty()) return false;
  size_t series = 1;
  attempt(
      {}, [](const Problem&) {}, [&] { series = list_arrays(folders.storage(), root).size(); });
  return series == 1 || 2 * series <= top.arrays.size() + top.others.size();
}

Layout as_one_series(Folders& folders, const std::string& root) {
  Layout layout{.name = "a DICOM study", .root = root};
  for (const FoundArray& array : folders.arrays_under(root, 0)) {
    layout.candidates.push_back(
        {ArrayName{joined(root, array.path), array.inner}.text(), array.is_label || names_a_label(array.path)});
  }
  return layout;
}

// Its paths start in its own folder.
Layout as_manifest(Storage& storage, const std::string& path) {
  const auto heartbeat = [] {};
  const Manifest table(storage, path, {"image"}, heartbeat);
  Layout layout{.name = "a list of subjects", .root = path.substr(0, path.rfind('/')), .is_certain = true};
  for (const std::string& heading : table.header()) {
    const std::string key = plain_name(heading);
    if (key.starts_with("image")) layout.candidates.push_back({joined(layout.root, "{" + key + "}")});
  }
  if (layout.candidates.empty()) fail(ErrorCode::kData, "{}: has no column image; write the sources by hand", path);
  Manifest rows(storage, path, {"image"}, heartbeat);
  // A label may also be a class's number.
  if (table.has_column("label") && rows.next() && !number_in_cell(rows.text(table.column("label", "init")))) {
    layout.candidates.push_back({joined(layout.root, "{label}"), true});
  }
  layout.selection.manifest = path;
  const Names& sections = table.sections();
  if (sections.empty()) return layout;
  layout.described = read_dataset_json(storage, path);
  const auto training = std::ranges::find_if(sections, is_training);
  if (training != sections.end() && (has(sections, "validation") || has(sections, "val"))) {
    layout.selection.deal.column = "part";
    layout.selection.part = "train";
  } else if (sections.size() > 1) {
    layout.selection.where["section"] = training == sections.end() ? sections.front() : *training;
  }
  if (layout.selection.part.empty() && table.has_column("fold")) {
    layout.selection.deal = {.fold = 0, .column = "fold"};
    layout.selection.part = "train";
  }
  return layout;
}

// The folder within that holds the data, where this one only holds datasets or their parts; else empty.
std::string inner_dataset(Folders& folders, const std::string& root) {
  const FolderListing& top = folders.list(root);
  if (top.folders.size() > 16 * kFewFolders) return "";
  Names datasets = top.folders;
  std::erase_if(datasets,
                [&](const std::string& name) { return !folders.is_folder(joined(root, name + "/imagesTr")); });
  if (datasets.size() > 1)
    fail(ErrorCode::kData, "{}: holds several datasets; name one of {}", root, list_text(datasets));
  if (!datasets.empty()) return datasets.front();
  if (const auto part = std::ranges::find_if(top.folders, is_training); part != top.folders.end()) return *part;
  if (top.folders.size() != 1 || !top.arrays.empty()) return "";
  // The only folder may be the only case, or the only patient of a DICOM cohort.
  const std::string only = joined(root, top.folders.front());
  const FolderListing& within = folders.list(only);
  if (folders.is_dicom(only) && is_one_series(folders, only)) return "";
  if (within.arrays.empty()) {
    const auto is_series = [&](const std::string& name) { return folders.is_dicom(joined(only, name)); };
    const auto has_series = [&](const std::string& name) {
      return std::ranges::any_of(folders.list(joined(only, name)).folders,
                                 [&](const auto& inner) { return is_series(name + "/" + inner); });
    };
    const bool is_patient = (within.folders.size() == 1 && has_series(within.folders.front())) ||
                            (within.folders.size() <= 4 && std::ranges::any_of(within.folders, names_an_image) &&
                             std::ranges::any_of(within.folders, is_series));
    return is_patient ? "" : top.folders.front();
  }
  Names images = within.arrays;
  const Names labels = take_labels(images);
  return pair_by_name(images, labels).subjects > 1 || (labels.empty() && images.size() > 4 && within.folders.empty())
             ? top.folders.front()
             : "";
}

Layout recognize(Folders& folders, const std::string& root, int depth) {
  constexpr int kMostWrappers = 8;
  if (auto layout = as_challenge(folders, root)) return *layout;
  if (auto layout = as_bids(folders, root)) return *layout;
  if (is_one_series(folders, root)) return as_one_series(folders, root);
  if (auto layout = as_folder_pair(folders, root)) return *layout;
  const FolderListing& top = folders.list(root);
  if (const std::string inner = inner_dataset(folders, root); !inner.empty() && depth < kMostWrappers) {
    Layout layout = recognize(folders, joined(root, inner), depth + 1);
    Names others = top.folders;
    std::erase(others, inner);
    if (!others.empty())
      layout.notes.push_back(fmt::format("{}: took {}, and left out {}", root, inner, list_text(others, 6)));
    return layout;
  }
  // A template may lie beside the cases, or a folder of results beside the scans.
  const bool mostly_files =
      top.arrays.size() >= top.folders.size() &&
      !(top.arrays.size() < 5 && !top.folders.empty() && std::ranges::all_of(top.arrays, is_picture));
  if (auto layout = mostly_files ? as_one_folder(folders, root) : as_case_folders(folders, root)) return *layout;
  if (auto layout = as_one_folder(folders, root)) return *layout;
  fail(ErrorCode::kData,
       "{}: found no scans in a layout that init knows: nnU-Net, Decathlon, BIDS, folders of images and labels, one "
       "folder a case, or containers of both; see what patchfeed inspect makes of it, and write the sources by hand",
       root);
}

// The top folders of scans that no candidate reaches into.
void note_other_folders(Folders& folders, Layout& layout) {
  const Names& top = folders.list(layout.root).folders;
  Names others;
  for (const std::string& name : top.size() > kFewFolders ? Names() : top) {
    const std::string folder = joined(layout.root, name);
    const auto is_within = [&](const std::string& path) {
      return (ArrayName::parse(path).file + "/").starts_with(folder + "/");
    };
    const bool is_used = std::ranges::any_of(layout.seen, is_within) ||
                         std::ranges::any_of(layout.candidates, is_within, &PathCandidate::path);
    bool has_scans = false;
    if (!is_used)
      attempt(
          {}, [](const Problem&) {}, [&] { has_scans = !folders.files_under(folder, 1).empty(); });
    if (has_scans) others.push_back(name);
  }
  if (!others.empty())
    layout.notes.push_back(fmt::format("{}: left out the folders {}", layout.root, list_text(others, 6)));
}

}  // namespace

Layout recognize_layout(Storage& storage, const std::string& path) {
  const std::string root = normal_path(path);
  Folders folders(storage);
  if (!ArrayName::parse(root).inner.empty()) return as_one_array(storage, root);
  if (!folders.is_folder(root)) {
    const bool is_list = root.ends_with(".json") || root.ends_with(".csv") || root.ends_with(".tsv");
    return is_list ? as_manifest(storage, root) : as_one_array(storage, root);
  }
  Layout layout = recognize(folders, root, 0);
  note_other_folders(folders, layout);
  return layout;
}

}  // namespace patchfeed
