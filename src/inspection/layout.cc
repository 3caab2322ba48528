#include "inspection/layout.h"

#include <algorithm>

#include "base/error.h"
#include "base/url.h"
#include "catalog/manifest.h"
#include "catalog/problem.h"
#include "formats/formats.h"
#include "formats/text_fields.h"
#include "inspection/array_files.h"
#include "inspection/case_folders.h"
#include "inspection/containers.h"
#include "inspection/name_patterns.h"
#include "inspection/paired_files.h"

namespace patchfeed {
namespace {

using Names = std::vector<std::string>;

bool has(const Names& names, std::string_view name) { return std::ranges::count(names, name) > 0; }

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
  layout.add_candidates(joined(root, "imagesTr"), pairing.images, false);
  if (!labels.empty()) layout.add_candidates(joined(root, "labelsTr"), {pairing.label}, true);
  layout.add_seen(joined(root, "imagesTr"), images);
  return layout;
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
  const auto training = std::ranges::find_if(sections, names_training);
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

// Whether a folder that has no siblings is the only case or patient, rather than the dataset.
bool is_one_case(Folders& folders, const std::string& folder) {
  const FolderListing& within = folders.list(folder);
  if (is_one_series(folders, folder)) return true;
  if (!within.arrays.empty()) {
    Names images = within.arrays;
    const Names labels = take_labels(images);
    return labels.empty() ? images.size() <= 4 || !within.folders.empty() : pair_by_name(images, labels).subjects < 2;
  }
  const auto has_series = [&](const std::string& parent) {
    return std::ranges::any_of(folders.list(parent).folders,
                               [&](const std::string& name) { return folders.is_dicom(joined(parent, name)); });
  };
  if (within.folders.size() == 1) return has_series(joined(folder, within.folders.front()));
  return within.folders.size() <= 4 && std::ranges::any_of(within.folders, names_an_image) && has_series(folder);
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
  if (const auto part = std::ranges::find_if(top.folders, names_training); part != top.folders.end()) return *part;
  const bool is_wrapper = top.folders.size() == 1 && top.arrays.empty();
  return is_wrapper && !is_one_case(folders, joined(root, top.folders.front())) ? top.folders.front() : "";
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

void Layout::add_candidates(const std::string& folder, const Names& patterns, bool are_labels) {
  for (const std::string& pattern : patterns) {
    const std::string path = joined(folder, pattern);
    if (std::ranges::count(candidates, path, &PathCandidate::path) == 0) candidates.push_back({path, are_labels});
  }
}

void Layout::add_seen(const std::string& folder, const Names& names) {
  for (const std::string& one : names) seen.push_back(joined(folder, one));
}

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
