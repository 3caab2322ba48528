#include "spec/cut_keys.h"

#include <algorithm>
#include <array>
#include <limits>

#include "spec/keys.h"

namespace patchfeed {
namespace {

constexpr double kMostFloat = std::numeric_limits<float>::max();

int64_t add_column(const std::string& heading, const std::string& key, SelectionSpec& selection) {
  if (selection.manifest.empty()) refuse(key, "names a column of a manifest, and there is none; add subjects.manifest");
  selection.columns.push_back(heading);
  return std::ssize(selection.columns) - 1;
}

void add_limits(const v1::Source& given, SourceSpec& source, SelectionSpec& selection) {
  const std::array has{!given.clip().empty(), given.has_above(), !given.above_column().empty()};
  if (std::ranges::count(has, true) == 0) return;
  const std::string key = "sources." + source.name + (has[0] ? ".clip" : has[1] ? ".above" : ".above_column");
  if (std::ranges::count(has, true) > 1) refuse(key, "clip, above and above_column exclude each other; keep one");
  if (source.is_label || !source.remap.empty() || !source.classes.empty() || !source.colors.empty())
    refuse(key, "is for images; choose among labels with remap");
  source.states_kind = true;
  if (has[1]) {
    between(given.above(), -kMostFloat, kMostFloat, key);
    source.above = given.above();
  }
  if (has[2]) source.above_column = add_column(given.above_column(), key, selection);
  if (!has[0]) return;
  source.clip.assign(given.clip().begin(), given.clip().end());
  for (const double limit : source.clip) between(limit, -kMostFloat, kMostFloat, key);
  if (source.clip.size() != 2 || source.clip[0] > source.clip[1]) refuse(key, "give [low, high], in that order");
}

std::vector<int64_t> add_columns(const google::protobuf::RepeatedPtrField<std::string>& headings,
                                 const std::string& key, SelectionSpec& selection) {
  std::vector<int64_t> places;
  for (const std::string& heading : headings) places.push_back(add_column(heading, key, selection));
  return places;
}

}  // namespace

void add_cut_keys(const v1::StreamSpec& spec, CatalogSpec& catalog) {
  for (SourceSpec& source : catalog.sources) add_limits(spec.sources().at(source.name), source, catalog.selection);
  CutSpec& cut = catalog.cut;
  // Without spacing, all anchors give the same grid.
  if (!catalog.spacing.empty() && spec.anchor() == "first") cut.anchor = Anchor::kFirst;
  if (!catalog.spacing.empty() && spec.anchor() == "first_stored") cut.anchor = Anchor::kFirstStored;
  cut.stored = add_columns(spec.crop().stored(), "crop.stored", catalog.selection);
  cut.resampled = add_columns(spec.crop().resampled(), "crop.resampled", catalog.selection);
  cut.padded = add_columns(spec.crop().padded(), "crop.padded", catalog.selection);
}

}  // namespace patchfeed
