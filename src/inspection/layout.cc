#include "inspection/layout.h"

#include <filesystem>

#include "base/error.h"
#include "catalog/problem.h"
#include "formats/formats.h"
#include "formats/text_fields.h"
#include "inspection/array_files.h"
#include "inspection/name_patterns.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

bool has(const Names& names, std::string_view name) { return std::ranges::count(names, name) > 0; }
bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

Layout layout_of(std::string name, const fs::path& image_folder, const Names& images, const fs::path& label_folder,
                 const std::string& label) {
  Layout layout{std::move(name)};
  for (const std::string& pattern : images) layout.images.push_back(image_folder / pattern);
  if (!label.empty()) layout.label = label_folder / label;
  return layout;
}

void note_other_formats(const fs::path& folder, const std::string& pattern, Layout& layout) {
  Names others = list_folder(folder).arrays;
  std::erase_if(others, [&](const std::string& name) { return array_extension(name) == array_extension(pattern); });
  if (others.empty()) return;
  layout.notes.push_back(fmt::format("{}: left out for their extension: {}", folder.string(), list_text(others, 4)));
}

// nnU-Net's and the Decathlon's, which differ in that nnU-Net has a file for each channel.
std::optional<Layout> as_challenge(const fs::path& root, const FolderListing& top) {
  if (!has(top.folders, "imagesTr")) return std::nullopt;
  const Names images = list_folder(root / "imagesTr").arrays;
  const Names labels = has(top.folders, "labelsTr") ? list_folder(root / "labelsTr").arrays : Names();
  if (images.empty()) return std::nullopt;
  const DatasetJson described =
      has(top.others, "dataset.json") ? read_dataset_json(root / "dataset.json") : DatasetJson();

  Pairing pairing = pair_by_name(images, labels);
  const auto ends_with = [&](const std::string& end) {
    return std::ranges::count_if(images, [&](const std::string& name) { return name.ends_with(end); });
  };
  std::string ending = described.file_ending;
  if (ending.empty() || ends_with(ending) == 0) ending = array_extension(plain_pattern(images));
  const auto suffix = [&](size_t channel) { return fmt::format("_{:04}{}", channel, ending); };
  const bool is_nnunet = ends_with(suffix(0)) > 0 && !has(pairing.images, "{id}" + ending);
  if (is_nnunet) {
    size_t channels = std::max<size_t>(1, described.channels.size());
    while (described.channels.empty() && 2 * ends_with(suffix(channels)) > ends_with(suffix(0))) ++channels;
    pairing.images.clear();
    for (size_t channel = 0; channel < channels; ++channel) pairing.images.push_back("{id}" + suffix(channel));
  }
  if (pairing.images.empty()) pairing.images = {"{id}" + ending};
  if ((is_nnunet || pairing.label.empty()) && !labels.empty()) pairing.label = plain_pattern(labels);

  Layout layout = layout_of(is_nnunet ? "an nnU-Net raw dataset" : "a Decathlon dataset", root / "imagesTr",
                            pairing.images, root / "labelsTr", pairing.label);
  layout.images_are_certain = true;
  layout.described = described;
  note_other_formats(root / "imagesTr", pairing.images.front(), layout);
  return layout;
}

std::optional<Layout> as_folder_pair(const fs::path& root, const FolderListing& top) {
  Names folders = top.folders;
  const Names label_folders = take_labels(folders);
  // More than a few are cases, whatever their names.
  if (folders.size() > 16 || label_folders.size() > 16) return std::nullopt;
  std::optional<Layout> layout;
  int64_t most = 0;
  for (const std::string& labels : label_folders) {
    for (const std::string& images : folders) {
      const Pairing pairing = pair_by_name(list_folder(root / images).arrays, list_folder(root / labels).arrays);
      if (pairing.subjects <= most) continue;
      most = pairing.subjects;
      layout = layout_of("a folder of images and one of labels", root / images, pairing.images, root / labels,
                         pairing.label);
      note_other_formats(root / images, pairing.images.front(), *layout);
    }
  }
  return layout;
}

// The arrays in each of `cases`, with {id} for its name, as paths from `root`.
void count_case_patterns(const fs::path& root, const fs::path& below, const Names& cases, PatternCounts& counts) {
  for (const std::string& id : cases) {
    for (std::string path : arrays_under(root / below / id, 3)) {
      for (size_t at = 0; (at = path.find(id, at)) != std::string::npos; ++at) {
        // Case 1's "t1.nii" does not name it.
        const auto is_joined = [&](size_t place) {
          return place < path.size() && std::isalnum(path[place] & 0xff) != 0;
        };
        const bool in_a_word = (at > 0 && is_joined(at - 1)) || is_joined(at + id.size());
        if (in_a_word && id.size() <= 2) continue;
        path.replace(at, id.size(), "{id}");
        at += 3;
      }
      ++counts[below / "{id}" / path];
    }
  }
}

// "ses-01", or empty.
std::string session_of(const std::string& pattern) {
  const size_t at = pattern.find("/ses-");
  return at == std::string::npos ? "" : pattern.substr(at + 1, pattern.find('/', at + 1) - at - 1);
}

Layout layout_of_cases(std::string name, const fs::path& root, const Names& images, const Names& labels,
                       Names left_out) {
  Layout layout = layout_of(std::move(name), root, images, root, labels.empty() ? "" : labels.front());
  if (labels.size() > 1) left_out.insert(left_out.begin(), labels.begin() + 1, labels.end());
  if (!left_out.empty()) layout.notes.push_back(fmt::format("{}: left out: {}", root.string(), list_text(left_out, 6)));
  return layout;
}

std::optional<Layout> as_bids(const fs::path& root, const FolderListing& top) {
  const auto subjects_in = [](Names folders) {
    std::erase_if(folders, [](const std::string& name) { return !name.starts_with("sub-"); });
    return folders;
  };
  const Names cases = subjects_in(top.folders);
  PatternCounts counts;
  count_case_patterns(root, "", cases, counts);
  for (const std::string& name :
       has(top.folders, "derivatives") ? list_folder(root / "derivatives").folders : Names()) {
    const fs::path below = fs::path("derivatives") / name;
    count_case_patterns(root, below, subjects_in(list_folder(root / below).folders), counts);
  }
  Names images = usual_patterns(counts, std::ssize(cases));
  Names labels = take_labels(images);
  // A pipeline's name, such as "labels", says nothing of each file in it.
  std::erase_if(labels, [](const std::string& path) { return !names_a_label(fs::path(path).filename().string()); });
  std::erase_if(images, [](const std::string& path) { return path.starts_with("derivatives/"); });
  if (images.empty()) return std::nullopt;

  // An id cannot span folders, so a spec holds one session; and the anatomy is what labels are drawn on.
  const std::string session = session_of(labels.empty() ? images.front() : labels.front());
  const auto fit = [&](const std::string& path) {
    return std::pair(contains(path, "/anat/"), session_of(path) == session);
  };
  const std::string best = *std::ranges::max_element(images, {}, fit);
  const auto others = std::stable_partition(images.begin(), images.end(), [&](const std::string& path) {
    return fs::path(path).parent_path() == fs::path(best).parent_path();
  });
  return layout_of_cases("a BIDS dataset", root, {images.begin(), others}, labels, {others, images.end()});
}

// A file, or a Zarr group, with an image and a label in it. `pattern` stands for all that are like `example`.
std::optional<Layout> as_containers(Storage& storage, const std::string& example, const std::string& pattern) {
  std::map<std::string, int64_t> voxels;
  attempt(
      {}, [](const Problem&) {},
      [&] {
        const Names inners = list_arrays(storage, example);
        for (size_t i = 0; inners.size() > 1 && i < inners.size(); ++i) {
          attempt(
              {}, [](const Problem&) {},
              [&] {
                voxels[inners[i]] = checked_product(open_volume(storage, {example, inners[i]})->info().shape);
              });
        }
      });
  Names images;
  for (const auto& [inner, count] : voxels) images.push_back(inner);
  Names labels = take_labels(images);
  if (images.empty()) return std::nullopt;
  // Beside the volumes lie tables, thumbnails and variants with longer names.
  const auto merit = [&](const std::string& inner) {
    return std::pair(contains(lowercase(inner), "raw") || contains(lowercase(inner), "image"), voxels.at(inner));
  };
  std::ranges::stable_sort(images, std::greater(), merit);
  std::ranges::stable_sort(labels, std::greater(), [&](const std::string& inner) {
    return std::pair(std::min(voxels.at(inner), voxels.at(images.front())), -std::ssize(inner));
  });
  Layout layout{"containers of an image and its labels", {pattern + ":" + images.front()}};
  if (!labels.empty()) layout.label = pattern + ":" + labels.front();
  Names left_out(images.begin() + 1, images.end());
  if (labels.size() > 1) left_out.insert(left_out.end(), labels.begin() + 1, labels.end());
  if (!left_out.empty()) layout.notes.push_back(fmt::format("{}: left out: {}", pattern, list_text(left_out, 6)));
  return layout;
}

std::optional<Layout> as_case_folders(Storage& storage, const fs::path& root, const FolderListing& top) {
  PatternCounts counts;
  int64_t cases = 0;
  std::string example;
  for (const std::string& id : top.folders) {
    if (arrays_under(root / id, 3).empty()) continue;
    if (cases++ == 0) example = id;
    count_case_patterns(root, "", {id}, counts);
  }
  Names images = usual_patterns(counts, cases);
  const Names labels = take_labels(images);
  if (images.empty()) return std::nullopt;
  std::ranges::sort(images);
  if (labels.empty() && images.size() == 1) {
    if (auto layout = as_containers(storage, root / with_id(images[0], example), root / images[0])) return layout;
  }
  return layout_of_cases("one folder a case", root, images, labels, {});
}

std::optional<Layout> as_one_folder(Storage& storage, const fs::path& root, const FolderListing& top) {
  if (top.arrays.empty()) return std::nullopt;
  Names images = top.arrays;
  const Names labels = take_labels(images);
  if (const Pairing pairing = pair_by_name(images, labels); pairing.subjects > 0) {
    return layout_of("images and labels in one folder", root, pairing.images, root, pairing.label);
  }
  const std::string pattern = plain_pattern(top.arrays);
  std::optional<Layout> layout;
  // Any one file may be damaged.
  for (const std::string& name : {top.arrays.front(), top.arrays.back()}) {
    if (!layout && array_extension(name) == array_extension(pattern))
      layout = as_containers(storage, root / name, root / pattern);
  }
  if (!layout) layout = layout_of("a folder of images", root, {pattern}, root, "");
  note_other_formats(root, pattern, *layout);
  return layout;
}

// The folder within that holds the data, where this one only holds datasets or their parts; else empty.
fs::path inner_dataset(const fs::path& root, const FolderListing& top) {
  Names datasets = top.folders;
  std::erase_if(datasets, [&](const std::string& name) { return !fs::exists(root / name / "imagesTr"); });
  if (datasets.size() > 1) {
    fail(ErrorCode::kData, "{}: holds several datasets; name one of {}", root.string(), list_text(datasets));
  }
  if (!datasets.empty()) return root / datasets.front();
  const auto part = std::ranges::find_if(
      top.folders, [](const std::string& name) { return lowercase(name) == "train" || lowercase(name) == "training"; });
  return part == top.folders.end() ? fs::path() : root / *part;
}

}  // namespace

Layout recognize_layout(Storage& storage, const std::string& path) {
  fs::path root = fs::absolute(path).lexically_normal();
  if (!root.has_filename()) root = root.parent_path();
  if (std::error_code absent; !fs::is_directory(root, absent) || is_zarr_folder(root)) {
    return as_containers(storage, root, root).value_or(Layout{"one image", {root}});
  }
  const FolderListing top = list_folder(root);
  if (auto layout = as_challenge(root, top)) return *layout;
  if (auto layout = as_bids(root, top)) return *layout;
  if (auto layout = as_folder_pair(root, top)) return *layout;
  if (const fs::path inner = inner_dataset(root, top); !inner.empty()) return recognize_layout(storage, inner);
  // A template may lie beside the cases, or a folder of results beside the scans.
  const bool mostly_files = top.arrays.size() >= top.folders.size();
  if (auto layout = mostly_files ? as_one_folder(storage, root, top) : as_case_folders(storage, root, top))
    return *layout;
  if (auto layout = as_one_folder(storage, root, top)) return *layout;
  if (top.folders.size() == 1) return recognize_layout(storage, root / top.folders.front());
  fail(ErrorCode::kData,
       "{}: found no scans in a layout that init knows: nnU-Net, Decathlon, BIDS, folders of images and labels, one "
       "folder a case, or containers of both; see what patchfeed inspect makes of it, and write the sources by hand",
       root.string());
}

}  // namespace patchfeed
