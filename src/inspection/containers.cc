#include "inspection/containers.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "catalog/path_search.h"
#include "catalog/problem.h"
#include "formats/formats.h"
#include "formats/text_fields.h"
#include "inspection/name_patterns.h"

namespace patchfeed {
namespace {

using Names = std::vector<std::string>;

constexpr size_t kMostArrays = 16;

std::optional<ArrayInfo> info_of(Storage& storage, const ArrayName& name) {
  std::optional<ArrayInfo> info;
  attempt(
      {}, [](const Problem&) {}, [&] { info = open_volume(storage, name)->info(); });
  return info;
}

Names inners_of(Storage& storage, const std::string& file) {
  Names inners;
  attempt(
      {}, [](const Problem&) {}, [&] { inners = list_arrays(storage, file); });
  return inners;
}

// The groups under `group`/labels, from the paths of their levels.
std::set<std::string> ome_labels(const Names& inners, const std::string& group) {
  const std::string start = group + "/labels/";
  std::set<std::string> labels;
  for (const std::string& inner : inners) {
    if (inner.starts_with(start))
      labels.insert(inner.substr(group.size(), inner.find('/', start.size()) - group.size()));
  }
  return labels;
}

// The image of an OME-Zarr, or a plate's first: "", or as "/B/03/0".
std::optional<std::string> ome_group(Storage& storage, const std::string& file, const Names& inners) {
  if (!storage.files.look_at(file).is_folder()) return std::nullopt;
  const std::optional<ArrayInfo> main = info_of(storage, {file, ""});
  if (main && !main->axes.empty() && (!main->levels.empty() || !ome_labels(inners, "").empty())) return "";
  for (const std::string& inner : inners) {
    const std::vector<std::string_view> parts = words(inner, "/");
    if (parts.size() < 3 || parts.size() > 4 || !parse_number<int64_t>(parts[1]) || !parse_number<int64_t>(parts[2]))
      continue;
    std::string group = fmt::format("/{}/{}/{}", parts[0], parts[1], parts[2]);
    if (const auto info = info_of(storage, {file + group, ""}); info && !info->axes.empty()) return group;
  }
  return std::nullopt;
}

Layout as_ome_zarr(Layout layout, const std::string& pattern, const Names& inners, const std::string& group) {
  layout.name = group.empty() ? "OME-Zarr images" : "an OME-Zarr plate";
  const std::string image =
      group.empty() ? pattern : pattern + (has_id(pattern) ? "/{row}" : "/{id}") + "/{column}/{field}";
  layout.candidates = {{image}};
  for (const std::string& label : ome_labels(inners, group)) layout.candidates.push_back({image + label, true});
  layout.wants_all_labels = true;
  if (!group.empty()) layout.seen.clear();
  return layout;
}

std::optional<Layout> as_arrays(Storage& storage, Layout layout, const std::string& pattern, const std::string& example,
                                const Names& inners) {
  std::map<std::string, ArrayInfo> infos;
  for (const std::string& inner : inners) {
    if (std::optional<ArrayInfo> info = info_of(storage, {example, inner})) infos[inner] = std::move(*info);
  }
  // A pyramid's levels are no images of their own.
  std::set<std::string> levels;
  for (const auto& [inner, info] : infos) {
    for (const Level& level : info.levels) levels.insert(level.name.inner);
  }
  std::erase_if(infos, [&](const auto& entry) { return levels.contains(entry.first); });
  Names images;
  for (const auto& [inner, info] : infos) images.push_back(inner);
  Names labels = take_labels(images);
  if (images.empty()) return std::nullopt;
  const auto voxels = [&](const std::string& inner) { return checked_product(infos.at(inner).shape); };
  // Beside the volumes lie tables, thumbnails and variants.
  std::ranges::stable_sort(images, std::greater(),
                           [&](const std::string& inner) { return std::pair(names_an_image(inner), voxels(inner)); });
  const ArrayInfo& main = infos.at(images.front());
  layout.name = "containers of an image and its labels";
  layout.has_one_image = true;
  layout.candidates.clear();
  Names left_out;
  for (const Names* names : {&images, &labels}) {
    for (const std::string& inner : *names) {
      const ArrayInfo& info = infos.at(inner);
      const bool is_comparable = info.is_label || (voxels(inner) * 64 >= voxels(images.front()) &&
                                                   info.shape.rank() >= std::min(2, main.shape.rank()));
      const bool has_room = names == &labels || layout.candidates.size() < kMostArrays;
      if (is_comparable && has_room) {
        layout.candidates.push_back({fmt::format("{}:{}", pattern, inner), names == &labels});
      } else {
        left_out.push_back(inner);
      }
    }
  }
  if (!left_out.empty()) layout.notes.push_back(fmt::format("{}: left out: {}", pattern, list_text(left_out, 6)));
  return layout;
}

}  // namespace

std::optional<Layout> as_containers(Storage& storage, const Layout& outer, const std::string& pattern) {
  if (!ArrayName::parse(pattern).inner.empty()) return std::nullopt;
  const SourceSpec source;
  const PathSearch search(storage, source, pattern);
  Names examples;
  std::ranges::copy_if(outer.seen, std::back_inserter(examples), [&](const std::string& path) {
    return search.takes({path, ""});
  });
  if (examples.empty()) return std::nullopt;
  // Any one file may be damaged, or have no labels.
  Names inners;
  std::string example;
  for (const std::string& file : std::set{examples.front(), examples[examples.size() / 2], examples.back()}) {
    if (Names own = inners_of(storage, file); own.size() > inners.size())
      std::tie(inners, example) = std::pair(own, file);
  }
  if (inners.empty() || inners.front().empty()) return std::nullopt;
  if (const auto group = ome_group(storage, example, inners)) return as_ome_zarr(outer, pattern, inners, *group);
  const std::optional<ArrayInfo> main = info_of(storage, {example, ""});
  // A slide's label is the sticker on its glass, and numbered pages are the levels and masks of the main one.
  const auto is_page = [](const std::string& inner) { return parse_number<int64_t>(inner.substr(1)).has_value(); };
  if (inners.size() == 1 || (main && (!main->levels.empty() || std::ranges::all_of(inners, is_page))))
    return std::nullopt;
  return as_arrays(storage, outer, pattern, example, inners);
}

}  // namespace patchfeed
