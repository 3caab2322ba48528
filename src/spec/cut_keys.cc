#include "spec/cut_keys.h"

#include <limits>

#include "spec/keys.h"

namespace patchfeed {
namespace {

constexpr double kMostFloat = std::numeric_limits<float>::max();

void add_limits(const v1::Source& given, SourceSpec& source) {
  if (given.clip().empty() && !given.has_above()) return;
  const std::string key = "sources." + source.name + (given.has_above() ? ".above" : ".clip");
  if (source.is_label || !source.remap.empty() || !source.classes.empty() || !source.colors.empty())
    refuse(key, "is for images; choose among labels with remap");
  source.states_kind = true;
  if (given.has_above()) {
    if (!given.clip().empty()) refuse(key, "does not go with clip; remove one");
    between(given.above(), -kMostFloat, kMostFloat, key);
    source.above = given.above();
    return;
  }
  source.clip.assign(given.clip().begin(), given.clip().end());
  for (const double limit : source.clip) between(limit, -kMostFloat, kMostFloat, key);
  if (source.clip.size() != 2 || source.clip[0] > source.clip[1]) refuse(key, "give [low, high], in that order");
}

std::vector<int64_t> add_columns(const google::protobuf::RepeatedPtrField<std::string>& headings,
                                 const std::string& key, SelectionSpec& selection) {
  if (!headings.empty() && selection.manifest.empty())
    refuse(key, "names columns of a manifest, and there is none; add subjects.manifest");
  std::vector<int64_t> places;
  for (const std::string& heading : headings) {
    places.push_back(std::ssize(selection.columns));
    selection.columns.push_back(heading);
  }
  return places;
}

}  // namespace

void add_cut_keys(const v1::StreamSpec& spec, CatalogSpec& catalog) {
  for (SourceSpec& source : catalog.sources) add_limits(spec.sources().at(source.name), source);
  CutSpec& cut = catalog.cut;
  // Without spacing, all anchors give the same grid.
  if (!catalog.spacing.empty() && spec.anchor() == "first") cut.anchor = Anchor::kFirst;
  if (!catalog.spacing.empty() && spec.anchor() == "first_stored") cut.anchor = Anchor::kFirstStored;
  cut.stored = add_columns(spec.crop().stored(), "crop.stored", catalog.selection);
  cut.resampled = add_columns(spec.crop().resampled(), "crop.resampled", catalog.selection);
  cut.padded = add_columns(spec.crop().padded(), "crop.padded", catalog.selection);
}

}  // namespace patchfeed
